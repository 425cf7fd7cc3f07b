"""Open video files, streams and webcams, and convert their frames to upright RGB."""
