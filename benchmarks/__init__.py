"""Measurements behind docs/search.md and docs/results.md. Run each as `python -m benchmarks.NAME`."""
