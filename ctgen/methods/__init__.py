"""The decoding methods, one to a file. `base.py` says what a method is; `sample.py` is the smallest."""
