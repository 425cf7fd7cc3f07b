"""Post-training int8 quantisation."""
