"""The experiments behind `ctgen reproduce`. An experiment is a list of trials and a figure.

`runner.py` runs the trials into a journal, and `results.py` writes the tables and the figure beside it.
"""

# Each experiment's name, and the function that prepares it. They are text, so that `--help` imports none.
EXPERIMENTS = {
    "alpha": "paper:ALPHA.prepare",
    "rollout": "rollouts:prepare",
    "table": "paper:TABLE.prepare",
    "adaptive": "adaptive:ADAPTIVE.prepare",
    "plangen": "plangen_report:prepare",
    "detox": "detox:prepare",
}
# Experiments that LAST_COMMIT could run. Their finished folders still open.
REMOVED = [
    "frontier",
    "guides",
    "repetition",
    "rollout-distilgpt2",
    "rollout-english",
    "rollout-short",
    "settings",
]
LAST_COMMIT = "68e0cac"
