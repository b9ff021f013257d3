"""Small helpers that every layer shares: checks, keys, chunking, options and progress."""
