"""Speed and memory; run each with `python -m benchmarks.NAME`, with nothing else running."""
