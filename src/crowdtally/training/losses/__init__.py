"""Losses against target maps and against points."""
