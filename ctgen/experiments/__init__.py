"""The experiments behind `ctgen reproduce`.

A plan (`paper.py`, `studies.py`) lists trials. `runner.py` runs them into a journal, and `report.py` turns
the journal into tables and a figure.
"""
