"""The experiments behind `ctgen reproduce`. An experiment is a list of trials and a figure.

`runner.py` runs the trials into a journal, and `reproduce.py` writes the tables and the figure beside it.
"""

# Each experiment's name, and the function that prepares it. They are text, so that `--help` imports none.
EXPERIMENTS = {
    "alpha": "paper:ALPHA.prepare",
    "rollout": "rollouts:CURVE.prepare",
    "table": "paper:TABLE.prepare",
    "adaptive": "adaptive:ADAPTIVE.prepare",
    "plangen": "plangen_report:prepare",
    "detox": "detox:prepare",
    "settings": "studies:SETTINGS.prepare",
    "guides": "studies:GUIDES.prepare",
    "repetition": "rollouts:REPETITION.prepare",
    "rollout-distilgpt2": "rollouts:READABLE.prepare",
    "rollout-short": "paper:ROLLOUT.prepare",
    "rollout-english": "studies:ENGLISH.prepare",
    "frontier": "adaptive:FRONTIER.prepare",
}
