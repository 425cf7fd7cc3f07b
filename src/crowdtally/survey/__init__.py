"""One figure for an event: merged views and verified counts."""
