"""`sweep`: several methods on one bench, into a folder of tables and a figure.

The folder's journal keeps every finished text under a hash of all that it depends on. So a second call runs
only the methods that are new or edited, and an interrupted call loses nothing.
"""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ctgen.backend.machine import machine
from ctgen.course.project import contrasts
from ctgen.course.project.benches import Bench
from ctgen.course.project.captured import fingerprint
from ctgen.errors import CtgenError, check_choice
from ctgen.experiments import runner, summaries
from ctgen.experiments.journal import Journal
from ctgen.experiments.processes import Share
from ctgen.experiments.results import write_tables
from ctgen.experiments.runner import Tables
from ctgen.experiments.trials import Cell, Trial
from ctgen.methods.base import Method
from ctgen.methods.mcts.method import PPLMCTS

SETTINGS = {"experiment": "sweep"}


def fixed(*lengths: int, **settings: Any) -> dict[str, Method]:
    """Searches with these fixed roll-outs, by name. In a sweep they make the line that a rule must beat."""
    return {f"fixed {length}": PPLMCTS(rollout=length, **settings) for length in lengths}


def sweep(
    methods: Mapping[str, Any],
    bench: Bench,
    output: str | Path,
    seeds: Sequence[int] = (0,),
    against: str | None = None,
) -> Tables:
    """Runs each method, or pair of a method and its own guide, with each seed.

    Returns the tables "summary", "comparisons" and "rows". Each method is compared with the one named
    `against`, by default the first, and with the fixed roll-outs of its own cost.
    """
    runs = _checked(methods, bench, seeds)
    check_choice("method", against := against or next(iter(runs)), runs)
    facts = [bench.prompts, bench.targets, bench.tokens, bench.batch_size]
    facts += [bench.lm, bench.judge, bench.oracle_lm, machine(bench.lm.device)]
    trials, ready = {}, {}
    for name, (method, own) in runs.items():
        for seed in seeds:
            cell = Cell(name, "even", "guide", fingerprint([method, own.guide, seed, facts]))
            trial = trials[name, seed] = Trial(cell, method, "", len(bench.prompts), bench.tokens)
            ready[trial.name] = trial.ready(own, seed, bench.batch_size)

    journal = Journal(Path(output))
    journal.check_usable()
    journal.claim(SETTINGS)
    left = {trial.name for trial, _ in runner.missing(list(ready.values()), journal)}
    if kept := dict.fromkeys(name for (name, _), trial in trials.items() if trial.name not in left):
        print(f"unchanged, and not run again: {', '.join(kept)}", file=sys.stderr)
    runner.work(list(ready.values()), journal, Share())
    entries = journal.entries()
    rows = pd.concat(
        [
            _rows(name, seed, bench, [entries[trial.name, i] for i in range(trial.samples)])
            for (name, seed), trial in trials.items()
        ],
        ignore_index=True,
    )
    tables = contrasts.tables_of(rows, against, _line(runs, bench))
    recorded = {name: runner.settings_of(method) for name, (method, _) in runs.items()}
    models = {name: getattr(bench, name).fingerprint for name in ("lm", "guide", "judge", "oracle_lm")}
    journal.record(settings=SETTINGS, methods=recorded, models=models, machine=machine(bench.lm.device))
    write_tables(journal.folder, tables, lambda figure, tables: contrasts.draw(tables, figure))
    return tables


def _checked(
    methods: Mapping[str, Any], bench: Bench, seeds: Sequence[int]
) -> dict[str, tuple[Method, Bench]]:
    if not isinstance(methods, Mapping) or not methods:
        raise CtgenError('sweep takes a dict of methods by name, such as {"mine": ctgen.PPLMCTS(value=rule)}')
    if not isinstance(bench, Bench):
        raise CtgenError('sweep takes a Bench, such as project.bench("tuning")')
    if not len(seeds) or len(set(seeds)) < len(seeds) or not all(s in range(2**31) for s in seeds):
        raise CtgenError("seeds must be a list of different whole numbers, from 0 to 2^31 - 1")
    runs = {}
    for name, given in methods.items():
        method, own = (given[0], bench.with_guide(given[1])) if isinstance(given, tuple) else (given, bench)
        if not isinstance(method, Method):
            raise CtgenError(f"{name!r} is not a method; put a rule in one, as in ctgen.PPLMCTS(value=rule)")
        runs[str(name)] = method, own
    return runs


def _line(runs: Mapping[str, tuple[Method, Bench]], bench: Bench) -> list[str]:
    """The names of the searches that have no rule, and differ from the first such only in their roll-out."""
    plain = {
        name: replace(method, rollout=0)
        for name, (method, own) in runs.items()
        if type(method) is PPLMCTS and own is bench and not (method.shows_rollouts or method.enough)
    }
    return [name for name, method in plain.items() if method == next(iter(plain.values()))]


def _rows(name: str, seed: int, bench: Bench, entries: Sequence[Any]) -> pd.DataFrame:
    """The texts of a batch are written together, so each has the mean of the seconds."""
    rows = summaries.rows_of(entries, 0)
    rows.insert(0, "method", name)
    rows.insert(1, "seed", seed)
    seconds = sum(entry["writing"] for entry in entries) / len(entries)
    return rows.assign(seconds=seconds, prompt=bench.prompts, text=[e["rows"][0]["text"] for e in entries])
