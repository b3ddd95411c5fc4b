"""What a method may ask of a model. Start with `texts.py`, `lm.py` and `guide.py`."""
