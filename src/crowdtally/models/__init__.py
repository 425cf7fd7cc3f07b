"""The model file, its card, the runtimes and the shipped models."""
