"""What the PPL-MCTS paper reports, and its names for the methods. `data/reference` has the citation."""

import pandas as pd

from ctgen.experiments.trials import Cell
from ctgen.files import paths

# The points of its two figures that its text and Table 1 give. That at 5 tokens is inferred: the text says
# that PPL-MCTS is level with GeDi there.
ROLLOUT_ACCURACY = {0: 0.89, 5: 0.94, 10: 0.95}
ROLLOUT_GEDI = 0.94
ALPHA_ACCURACY = 0.99  # at α = 1

_METHODS = {"sample": "Unguided", "cc-lm": "CC-LM", "gedi": "GeDi", "pplm": "PPLM", "ppl-mcts": "PPL-MCTS"}
_PROPOSERS = {"nucleus": "Sampling", "beam": "Beam", "beam-sampling": "Beam sampling"}


def table() -> pd.DataFrame:
    return pd.read_csv(paths.DATA / "reference" / "paper_table1.csv")


def name_of(cell: Cell) -> str:
    if cell.method == "rerank":
        proposer, chooser = cell.setting.split()
        return f"{_PROPOSERS[proposer]} - {chooser.replace('-', ' ').capitalize()}"
    if cell.guide.endswith("classloss"):
        return f"{_METHODS[cell.method]} - Classloss"
    return _METHODS[cell.method]
