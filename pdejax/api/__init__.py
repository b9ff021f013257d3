"""`train` and `evaluate`, which scripts, notebooks and the commands call."""
