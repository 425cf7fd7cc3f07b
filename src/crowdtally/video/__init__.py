"""Frame sources and the monitor."""
