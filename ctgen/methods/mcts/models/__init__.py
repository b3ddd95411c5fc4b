"""The models, as a search uses them. Every way to save model work is here, and none changes a token.

- `memory.py` keeps their answers about one prompt's texts, so that no text is computed twice.
- `passes.py` answers the questions of all the rows in one pass.
- `guesses.py` fills a small pass with texts that will probably be asked about soon.
- `meter.py` counts the evaluations.
"""
