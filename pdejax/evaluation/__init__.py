"""Scores any classifier on any data. Nothing here writes a file."""
