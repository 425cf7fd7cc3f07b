"""Find image files, and decode them to upright RGB."""
