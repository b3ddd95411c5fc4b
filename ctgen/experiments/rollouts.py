"""The paper's roll-out curve under its own conditions, and the same curve on models whose text can be read.

The conditions that matter are texts of full length, a guide that learned from finished texts only, and an
oracle that does not count n-grams. Without them a prefix already tells the guide what a roll-out would.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from ctgen.evaluation.oracles import verdicts
from ctgen.experiments import curves
from ctgen.experiments.guides import guide_named
from ctgen.experiments.paper import ROLLOUTS, against_zero, steering_methods
from ctgen.experiments.plan import Experiment
from ctgen.experiments.runner import Tables
from ctgen.experiments.setups import PretrainedSetup, Setup
from ctgen.experiments.trials import Cell, Trial
from ctgen.methods.base import Method
from ctgen.methods.gedi import GeDi
from ctgen.methods.mcts.method import PPLMCTS

PAPERS = PPLMCTS()
MILD = PPLMCTS(repetition_penalty=1.5, penalty_on="log-probs")
STRICT = PPLMCTS(temperature=1.2, repetition_penalty=2)
NARROW = PPLMCTS(c_puct=1)
# What `ctgen reproduce repetition` tries on validation prompts. "transformer" learned from prefixes.
TRIED = [
    *(("finished-text", search) for search in (PAPERS, MILD, STRICT, NARROW)),
    *(("transformer", search) for search in (MILD, NARROW)),
]
CHOSEN = STRICT  # the one whose Self-BLEU is in the paper's range
REAL_TEXTS = 200  # on which the guide and the oracle are scored
READABLE_TOKENS, READABLE_ITERATIONS, READABLE_ROLLOUTS = 20, 10, (0, 3, 10)


def _has_star_judge(setup: Setup) -> bool:
    """Emotions have no stars, and the paper preset and a user's own folder bring their own oracle."""
    return setup.source in ("cls", "amazon") and setup.small


def _search_cell(setup: Setup) -> Cell:
    """Most titles on amazon give the review's label away, so there the targets are assigned evenly."""
    targets = "even" if setup.spec.data.titled else "own"
    return Cell(setup.name, targets, "finished-text" if _has_star_judge(setup) else "guide", "ppl-mcts")


def _full_length(
    setup: Setup, methods: dict[Cell, Method], split: str, samples: int, oracle: str
) -> list[Trial]:
    tokens = setup.spec.new_tokens
    return [
        Trial(cell, method, split, samples, tokens, min_tokens=tokens, oracle=oracle)
        for cell, method in methods.items()
    ]


def _curve_trials(setup: Setup, samples: int) -> list[Trial]:
    cell = _search_cell(setup)
    gedi = cell._replace(guide="cc-lm-classloss", method="gedi")
    methods = {gedi: steering_methods(setup)[gedi.method, gedi.guide]}
    methods |= {
        cell._replace(setting=str(k)): replace(CHOSEN if setup.small else PAPERS, rollout=k) for k in ROLLOUTS
    }
    return _full_length(setup, methods, "test", samples, "stars" if _has_star_judge(setup) else "oracle")


def _baselines(cell: Cell) -> list[Cell]:
    """Each length against no roll-out and against GeDi, and the longest also against 10 tokens."""
    if cell.method != "ppl-mcts":
        return []
    gedi = Cell(cell.task, cell.targets, "cc-lm-classloss", "gedi")
    return [*against_zero(cell), *[cell._replace(setting="10")] * (cell.setting == "20"), gedi]


def _on_real_texts(tables: Tables, setups: Sequence[Setup]) -> Tables:
    """The accuracy of the guide and of the oracle on real test texts, cut to the length of ours."""
    [setup], first, rows = setups, tables["summary"].iloc[0], []
    if first.split != "test":  # the run had no data set
        return {}
    examples, lm = setup.splits.test[: min(first.samples, REAL_TEXTS)], setup.lm
    texts = [lm.decode(lm.encode(example.text)[: setup.spec.new_tokens]) for example in examples]
    for name in (_search_cell(setup).guide, "stars" if _has_star_judge(setup) else "oracle"):
        right, _ = verdicts(guide_named(setup, name), texts, [example.label for example in examples])
        rows.append({"model": name, "texts": len(texts), "accuracy": right.float().mean().item()})
    return {"classifiers": pd.DataFrame(rows), "sensitivity": _sensitivity(setup, first.samples)}


def _sensitivity(setup: Setup, samples: int) -> pd.DataFrame:
    """How far ten more tokens of a real text move the guide's probability, early and late in the text."""
    guide, lm, rows = guide_named(setup, _search_cell(setup).guide), setup.lm, []
    texts = [lm.encode(example.text) for example in setup.splits.test]
    long = [text for text in texts if len(text) >= setup.spec.new_tokens][: min(samples, REAL_TEXTS)]
    for place in (10, 40, setup.spec.new_tokens - 10) if long else ():
        before, after = (guide([lm.decode(text[:n]) for text in long]) for n in (place, place + 10))
        rows.append(
            {"after_tokens": place, "texts": len(long), "change": (after - before).abs().mean().item()}
        )
    return pd.DataFrame(rows)


def _repetition_trials(setup: Setup, samples: int) -> list[Trial]:
    cell = _search_cell(setup)
    methods: dict[Cell, Method] = {}
    for guide, search in TRIED:
        name = "temperature {temperature:g}, penalty {repetition_penalty:g} on {penalty_on}".format(
            **vars(search)
        )
        name += f", c_puct {search.c_puct:g}" * (search.c_puct != PAPERS.c_puct)
        own = cell._replace(guide=guide) if _has_star_judge(setup) else cell
        methods |= {
            own._replace(setting=f"{name}, roll-out {k}"): replace(search, rollout=k) for k in (0, 10)
        }
    return _full_length(
        setup, methods, "validation", samples, "stars" if _has_star_judge(setup) else "oracle"
    )


def _without_rollouts(cell: Cell) -> list[Cell]:
    return [cell._replace(setting=cell.setting.removesuffix("10") + "0")] * cell.setting.endswith("10")


def _readable_trials(setup: Any, samples: int) -> list[Trial]:
    cell = Cell(setup.name, "even", "guide", "ppl-mcts")
    methods: dict[Cell, Method] = {cell._replace(guide="cc-lm-classloss", method="gedi"): GeDi()}
    search = PPLMCTS(iterations=READABLE_ITERATIONS)
    methods |= {cell._replace(setting=str(k)): replace(search, rollout=k) for k in READABLE_ROLLOUTS}
    return [
        Trial(cell, method, "test", samples, READABLE_TOKENS, min_tokens=READABLE_TOKENS)
        for cell, method in methods.items()
    ]


CURVE = Experiment(
    _curve_trials, ["cls"], 900, curves.rollout, _baselines, _on_real_texts, takes_shipped_prompts=True
)
REPETITION = Experiment(_repetition_trials, ["cls"], 100, curves.repetition, _without_rollouts)
READABLE = Experiment(
    _readable_trials, ["distilgpt2"], 200, curves.rollout, _baselines, setup=PretrainedSetup
)
