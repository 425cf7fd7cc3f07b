"""Detect a camera whose frames no longer show the scene."""
