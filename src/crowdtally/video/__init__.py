"""Video: frame sources and the monitor."""
