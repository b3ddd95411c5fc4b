"""Direction 1, when to stop: go on only while the score is rising.

A roll-out that is improving may be a way to the target. One that is flat or falling will not be chosen anyway.
"""

from dataclasses import replace

from ctgen.course.project import BASELINE


def not_rising(rollouts):
    if rollouts.steps == 0:
        return False
    return rollouts.scores[:, -1] < rollouts.scores[:, -2] + 0.02


method = replace(BASELINE, rollout=8, ask_every=2, stop=not_rising)
