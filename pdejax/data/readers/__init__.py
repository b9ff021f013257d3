"""One reader for each kind of file. `sources.py` chooses among them."""
