"""What value to back up: predict the roll-out's score, and do not write the roll-out."""

from pathlib import Path

from model import LookAhead
from safetensors.torch import load_file

import ctgen

look_ahead = LookAhead()
look_ahead.load_state_dict(load_file(Path(__file__).with_name("weights.safetensors")))


def predicted(rollouts):
    before_last, last = (rollouts.tokens.gather(1, rollouts.length[:, None] - k)[:, 0] for k in (2, 1))
    facts = rollouts.scores[:, -1], before_last, last, rollouts.length, rollouts.remaining, rollouts.target
    return (3 * look_ahead.to(last.device)(*facts)).sigmoid()  # as sharp as the baseline


method = ctgen.PPLMCTS(value=predicted)
