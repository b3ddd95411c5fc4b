"""When to stop: write a roll-out only where the score is about to move.

After "is very" or "did not", the next tokens decide the class. After most other words, they change little.
The rule is asked once, before the first token, so a roll-out has all of its tokens or none.
"""

from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file
from table import expected_move

from ctgen.course.project import BASELINE

TOKENS, LEAST_MOVE = 5, 0.1  # chosen on the tuning prompts
TABLE = load_file(Path(__file__).with_name("weights.safetensors"))


def calm(rollouts):
    before_last, last = (rollouts.tokens.gather(1, rollouts.length[:, None] - k)[:, 0] for k in (2, 1))
    return expected_move(TABLE, before_last, last).abs() < LEAST_MOVE


method = replace(BASELINE, rollout=TOKENS, ask_every=TOKENS, stop=calm)
