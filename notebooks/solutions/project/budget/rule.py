"""How many simulations: few where the leader is good, and more than usual where it is not.

The guide takes a mean over tokens, so the last tokens can change little, and they get few simulations too.
"""

from dataclasses import replace

from ctgen.course.project import BASELINE


def content_or_late(roots):
    content = (roots.simulations >= 25) & (roots.leader_value > 0.85)
    return content | (roots.simulations >= 8 * roots.remaining)


method = replace(BASELINE, rollout=0, iterations=100, enough=content_or_late)
