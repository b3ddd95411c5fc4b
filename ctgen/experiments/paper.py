"""The three experiments of Chaffin, Claveau and Kijak (2022): the α curve, the roll-out curve and Table 1.

The roll-out curve here has short texts and the task's own guide. `rollouts.py` has the paper's conditions.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ctgen.experiments import curves, published
from ctgen.experiments.figures import rollout_curve, trade_offs
from ctgen.experiments.plan import Experiment
from ctgen.experiments.runner import Tables
from ctgen.experiments.setups import Setup
from ctgen.experiments.summaries import KEYS
from ctgen.experiments.trials import Cell, Choice, Trial, trials_of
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
ROLLOUTS = (0, 3, 5, 10, 20)
CURVE_GUIDES = ("calibrated x4", "calibrated")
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


def _pool_trial(setup: Setup, proposer: str, samples: int, alphas: bool) -> Trial:
    """A pool does not depend on the target, so both protocols come free, as does every α."""
    task, choices = setup.name, []
    for targets in ("even", "own"):
        cell = Cell(task, targets, "guide", "rerank")
        choices += [Choice(cell._replace(setting=f"{proposer} {chooser}"), chooser) for chooser in CHOOSERS]
        choices += [Choice(cell._replace(setting=f"{a:g}"), alpha=a) for a in ALPHAS if alphas]
    cell = Cell(task, "own", "guide", proposer)
    return Trial(cell, Rerank(proposer=proposer), "test", samples, setup.spec.new_tokens, choices)


def _alpha_trials(setup: Setup, samples: int) -> list[Trial]:
    return [_pool_trial(setup, "nucleus", samples, alphas=True)]


def _is_alpha(cell: Cell) -> bool:
    return cell.setting[:1].isdigit()


def _in_table(cell: Cell) -> bool:
    return not _is_alpha(cell) and cell.targets in TASK_SPECS[cell.task].targets


def against_zero(cell: Cell) -> list[Cell]:
    return [cell._replace(setting="0")] if cell.setting not in ("", "0") else []


def rollout_searches(
    setup: Setup, targets: str, guides: Sequence[str], lengths: Sequence[int | str]
) -> dict[Cell, Method]:
    """PPL-MCTS with each guide and each length of roll-out."""
    cell = Cell(setup.name, targets, "", "ppl-mcts")
    return {
        cell._replace(guide=guide, setting=str(k)): PPLMCTS(rollout=k) for guide in guides for k in lengths
    }


def _rollout_trials(setup: Setup, samples: int) -> list[Trial]:
    known, baselines = steering_methods(setup), [("sample", "guide"), ("gedi", "cc-lm-classloss")]
    methods = {Cell(setup.name, "own", guide, name): known[name, guide] for name, guide in baselines}
    guides = CURVE_GUIDES if setup.small else ("guide", "calibrated")  # BERT needs no sharpening
    methods |= rollout_searches(setup, "own", guides, ROLLOUTS)
    return trials_of(methods, "test", samples, setup.spec.new_tokens)


def _against_zero_and_gedi(cell: Cell) -> list[Cell]:
    gedi = Cell(cell.task, cell.targets, "cc-lm-classloss", "gedi")
    return [*against_zero(cell), gedi] if cell.method == "ppl-mcts" else []


def _table_trials(setup: Setup, samples: int) -> list[Trial]:
    """On amazon, the nucleus pools are the α curve's own trial, so that --reuse can take them from it."""
    task = setup.name
    trials = [
        Trial(Cell(task, targets, guide, name), method, "test", samples, setup.spec.new_tokens)
        for targets in setup.spec.targets
        for (name, guide), method in steering_methods(setup).items()
    ]
    with_alphas = "nucleus" if task in ALPHA.tasks else None
    return trials + [_pool_trial(setup, each, samples, alphas=each == with_alphas) for each in PROPOSALS]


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
    ranks = [
        (*key, len(cells), cells[["accuracy", "paper_accuracy"]].corr("spearman").iloc[0, 1])
        for key, cells in summary.dropna(subset="paper_accuracy").groupby(["task", "targets"], sort=False)
    ]
    return {
        "summary": summary,
        "ranks": pd.DataFrame(ranks, columns=["task", "targets", "methods", "spearman"]),
    }


ALPHA = Experiment(
    _alpha_trials, ["amazon"], 900, curves.alpha, against_zero, shows=_is_alpha, takes_shipped_prompts=True
)
ROLLOUT = Experiment(
    _rollout_trials, ["cls"], 300, rollout_curve, _against_zero_and_gedi, takes_shipped_prompts=True
)
TABLE = Experiment(
    _table_trials, TASKS, 900, trade_offs, _against_pplm_and_gedi, _beside_the_paper, _in_table
)
