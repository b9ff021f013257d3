"""Building blocks with no knowledge of the rest: convolutions, chunking, keys, checks."""
