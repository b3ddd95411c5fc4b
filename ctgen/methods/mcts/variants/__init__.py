"""Searches from after the paper. Each overrides some steps of `Search`, and the core imports none of them."""
