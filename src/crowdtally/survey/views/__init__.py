"""Count overlapping photos and moving video so that every spot is counted once."""
