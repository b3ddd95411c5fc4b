"""Measuring generated text: metrics, their uncertainty, and the report that joins them."""
