"""Verified counts: a reviewer counts a random sample of patches, which gives a design-based total."""
