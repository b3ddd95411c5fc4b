"""From labelled text to the models of a task. `recipes.py` says what is trained, and in which order."""
