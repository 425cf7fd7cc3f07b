"""Counting many files, on local cores or on Ray."""
