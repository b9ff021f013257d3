"""One module for each table or figure; run them with `python -m experiments.NAME`."""
