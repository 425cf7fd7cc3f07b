"""Zones, the ground plane and alerts."""
