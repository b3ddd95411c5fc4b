"""PPL-MCTS (Chaffin, Claveau and Kijak 2022): Monte Carlo tree search over tokens, valued by a classifier.

`settings.py` and `textbook.py` are the whole algorithm for one prompt, as in lesson 07.
The engine writes the same tokens for many prompts at once, with the tables of lesson 08:

1. `search.py`: the loop, and the steps that you can override.
2. `tree.py` and `simulation.py`: the trees as one record of arrays; select, expand and back up.
3. `rollout.py`: what a new node is worth.
4. `choice.py`: choose a token, and keep its subtree.

`models/` runs the models for the loop. `variants/` holds searches from after the paper.
"""
