"""Two experiments of Chaffin, Claveau and Kijak (2022): the α curve and Table 1."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ctgen.experiments import curves, figures, published
from ctgen.experiments.plan import Experiment
from ctgen.experiments.runner import Tables
from ctgen.experiments.setups import Setup
from ctgen.experiments.trials import KEYS, Cell, Choice, Trial
from ctgen.methods.base import Method
from ctgen.methods.cclm import CCLM
from ctgen.methods.gedi import GeDi
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.pplm import PPLM
from ctgen.methods.rerank import CHOOSERS, PROPOSALS, Rerank
from ctgen.methods.sample import Sample
from ctgen.tasks.catalogue import TASK_SPECS
from ctgen.tasks.task import TASKS

ALPHAS = (0, 0.25, 0.5, 0.7, 0.8, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999, 1)
SIGNIFICANT = 0.01
MARKS = {("head", "pplm"): "†", ("cc-lm-classloss", "gedi"): "*"}  # for being more accurate than these
PUBLISHED = {"omega": 30, "omega_classloss": 30, "step_size": 0.04, "c_puct": 3}  # for pretrained models


def steering_methods(setup: Setup) -> dict[tuple[str, str], Method]:
    """Table 1's methods but for re-ranking, by method and guide."""
    chosen = setup.spec.chosen if setup.small else PUBLISHED
    search: dict[str, Any] = {"c_puct": chosen["c_puct"], **setup.spec.search}
    pplm = PPLM(step_size=chosen["step_size"], fusion=0.95, iterations=None if setup.small else 10)
    return {
        ("sample", "guide"): Sample(),
        ("cc-lm", "cc-lm"): CCLM(),
        ("cc-lm", "cc-lm-classloss"): CCLM(),
        ("gedi", "cc-lm"): GeDi(omega=chosen["omega"]),
        ("gedi", "cc-lm-classloss"): GeDi(omega=chosen["omega_classloss"]),
        ("pplm", "head"): pplm,
        ("ppl-mcts", "guide"): PPLMCTS(**search),
    }


def _pool_trial(setup: Setup, proposer: str, samples: int, alphas: Sequence[float]) -> Trial:
    """A pool does not depend on the target, so it serves both kinds of target, every chooser and every α."""
    choices = []
    for targets in ("even", "own"):
        cell = Cell(setup.name, targets, "guide", "rerank")
        choices += [Choice(cell._replace(setting=f"{proposer} {chooser}"), chooser) for chooser in CHOOSERS]
        choices += [Choice(cell._replace(setting=f"{alpha:g}"), alpha=alpha) for alpha in alphas]
    cell = Cell(setup.name, "own", "guide", proposer)
    return Trial(cell, Rerank(proposer=proposer), "test", samples, setup.spec.new_tokens, choices)


def _alpha_trials(setups: Sequence[Setup], samples: int) -> list[Trial]:
    return [_pool_trial(setup, "nucleus", samples, ALPHAS) for setup in setups]


def _is_alpha(cell: Cell) -> bool:
    return cell.setting[:1].isdigit()


def against_zero(cell: Cell) -> list[Cell]:
    return [] if cell.setting == "0" else [cell._replace(setting="0")]


def _table_trials(setups: Sequence[Setup], samples: int) -> list[Trial]:
    trials = []
    for setup in setups:
        for targets in setup.spec.targets:
            for (name, guide), method in steering_methods(setup).items():
                cell = Cell(setup.name, targets, guide, name)
                trials.append(Trial(cell, method, "test", samples, setup.spec.new_tokens))
        for proposer in PROPOSALS:
            # This is the α curve's own trial, and the journals of stored runs have a row for each α.
            alphas = ALPHAS if (setup.name, proposer) == ("amazon", "nucleus") else ()
            trials.append(_pool_trial(setup, proposer, samples, alphas))
    return trials


def _in_table(cell: Cell) -> bool:
    return not _is_alpha(cell) and cell.targets in TASK_SPECS[cell.task].targets


def _against_pplm_and_gedi(cell: Cell) -> list[Cell]:
    rivals = [Cell(cell.task, cell.targets, guide, method) for guide, method in MARKS]
    return [rival for rival in rivals if rival != cell]


def _beside_the_paper(tables: Tables, setups: Sequence[Setup]) -> Tables:
    """The summary with the paper's marks and figures, and how alike the two rankings are."""
    summary, tests = tables["summary"].copy(), tables["comparisons"]
    wins = tests[(tests.metric == "accuracy") & (tests.difference > 0) & (tests.p < SIGNIFICANT)]
    marks = dict.fromkeys(map(Cell._make, summary[KEYS].values), "")
    for _, win in wins.iterrows():
        marks[Cell(*win[KEYS])] += MARKS[win.against_guide, win.against_method]
    summary["marks"] = list(marks.values())
    summary["name"] = [published.name_of(cell) for cell in marks]
    theirs = published.table().set_index(["task", "method"]).accuracy
    summary = summary.join(theirs.rename("paper_accuracy"), on=["task", "name"])
    ranks = []
    for (task, targets), cells in summary.dropna(subset="paper_accuracy").groupby(
        ["task", "targets"], sort=False
    ):
        spearman = cells[["accuracy", "paper_accuracy"]].corr("spearman").iloc[0, 1]
        ranks.append({"task": task, "targets": targets, "methods": len(cells), "spearman": spearman})
    return {"summary": summary, "ranks": pd.DataFrame(ranks)}


ALPHA = Experiment(
    _alpha_trials, ["amazon"], 900, curves.alpha, against_zero, shows=_is_alpha, takes_shipped_prompts=True
)
TABLE = Experiment(
    _table_trials, TASKS, 900, figures.trade_offs, _against_pplm_and_gedi, _beside_the_paper, _in_table
)
