"""Measurements behind docs/benchmarks.md. Run each from a clone, as `python -m benchmarks.NAME`."""
