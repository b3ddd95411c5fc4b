"""PPL-MCTS (Chaffin, Claveau and Kijak 2022): Monte Carlo tree search over tokens, valued by a classifier.

Read `settings.py`, then `textbook.py`: the whole algorithm for one prompt. `search.py` gives the same
tokens for many prompts at once, with the tensors of `tree.py`.
"""
