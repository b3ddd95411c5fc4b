"""Measurements behind docs/search.md and docs/results.md. Run each from a clone, as `python -m benchmarks.NAME`."""
