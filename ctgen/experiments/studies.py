"""Smaller experiments around the paper's: its settings, what makes roll-outs pay, and lesson 09's curve."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ctgen.experiments import figures
from ctgen.experiments.guides import LONGEST, guide_named, on_validation
from ctgen.experiments.paper import CURVE_GUIDES, against_zero, rollout_searches, steering_methods
from ctgen.experiments.plan import Experiment
from ctgen.experiments.runner import Tables
from ctgen.experiments.setups import Setup
from ctgen.experiments.trials import Cell, Trial, trials_of
from ctgen.tasks.task import TASKS

SHORT = 30  # tokens
STUDIED_GUIDES = (
    "calibrated",
    "calibrated x4",
    "calibrated x16",
    "weak x4",
    "prefixes",
    "finished",
    "finished x4",
)
ENGLISH_GUIDES = (*CURVE_GUIDES, "transformer")
ENGLISH_TOKENS, ENGLISH_ROLLOUTS = 15, (0, 3, 5, 10)
NOISE = 0.02  # about a standard error, on 120 prompts
GRIDS: dict[str, list[dict[str, Any]]] = {  # mildest first
    "sample": [{}],
    "gedi": [{"omega": omega} for omega in (10, 30, 100, 300)],
    "pplm": [{"step_size": size, "fusion": 0.95} for size in (0.1, 0.3, 1, 3)],
    "ppl-mcts": [{"c_puct": c_puct} for c_puct in (1, 3, 5, 8)],
}


def short_length(setup: Setup) -> int:
    return min(SHORT, setup.spec.new_tokens)


def _settings_trials(setup: Setup, samples: int) -> list[Trial]:
    trials = []
    for (name, guide), method in steering_methods(setup).items():
        for changes in GRIDS.get(name, []):
            setting = " ".join(f"{key}={value}" for key, value in changes.items())
            cell = Cell(setup.name, "even", guide, name, setting)
            trials.append(Trial(cell, replace(method, **changes), "validation", samples, short_length(setup)))
    return trials


def _best_settings(tables: Tables, setups: Sequence[Setup]) -> Tables:
    """The mildest setting that comes within `NOISE` of the best oracle probability.

    Settings that write worse than the unguided LM do not compete, unless all of them do.
    """
    summary, chosen = tables["summary"], []
    unguided = summary[summary.method == "sample"].set_index("task").perplexity
    guided = summary[summary.method != "sample"]
    for (task, _, _), cells in guided.groupby(["task", "method", "guide"], sort=False):
        fluent = cells[cells.perplexity <= unguided[task]]
        rivals = fluent if len(fluent) else cells
        chosen.append(rivals[rivals.oracle_probability >= rivals.oracle_probability.max() - NOISE].head(1))
    return {"chosen": pd.concat(chosen)[["task", "method", "guide", "setting", "accuracy", "perplexity"]]}


def _guide_trials(setup: Setup, samples: int) -> list[Trial]:
    searches = rollout_searches(setup, "even", STUDIED_GUIDES, (0, 10))
    return trials_of(searches, "validation", samples, short_length(setup))


def _as_classifiers(tables: Tables, setups: Sequence[Setup]) -> Tables:
    """Each guide's accuracy and mean confidence on real validation texts, whole and cut short."""
    rows = []
    for setup in setups:
        for name in STUDIED_GUIDES:
            row: dict[str, Any] = {"task": setup.name, "guide": name}
            for suffix, tokens in (("", LONGEST), ("_on_prefixes", 12)):
                log_probs, answers = on_validation(setup, guide_named(setup, name), tokens)
                row[f"accuracy{suffix}"] = (log_probs.argmax(1) == answers).float().mean().item()
                row[f"confidence{suffix}"] = log_probs.amax(1).exp().mean().item()
            rows.append(row)
    return {"guides": pd.DataFrame(rows)}


def _english_trials(setup: Setup, samples: int) -> list[Trial]:
    searches = rollout_searches(setup, "even", ENGLISH_GUIDES, ENGLISH_ROLLOUTS)
    return trials_of(searches, "openings", samples, ENGLISH_TOKENS)


SETTINGS = Experiment(_settings_trials, TASKS, 120, figures.settings, more_tables=_best_settings)
GUIDES = Experiment(_guide_trials, ["cls", "amazon"], 300, figures.guide_study, against_zero, _as_classifiers)
ENGLISH = Experiment(_english_trials, ["amazon"], 400, figures.rollout_curve, against_zero)
