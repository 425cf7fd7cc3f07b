"""Dataset readers, writers and validation."""
