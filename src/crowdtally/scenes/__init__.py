"""Scenes: zones, the ground plane and alerts."""
