"""An experiment on steering: some trials, the comparisons to make between their cells, and a figure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.figure import Figure

from ctgen.errors import CtgenError
from ctgen.experiments import summaries
from ctgen.experiments.guides import guide_named
from ctgen.experiments.journal import Entries
from ctgen.experiments.runner import Options, Prepared, Tables
from ctgen.experiments.setups import Setup
from ctgen.experiments.trials import Cell, Trial
from ctgen.files.fingerprints import fingerprint
from ctgen.files.resuming import digest, settings_of
from ctgen.tasks.task import PARTS

Trials = Callable[[Setup, int], list[Trial]]  # of one task, with at most this many prompts each


@dataclass(frozen=True)
class Experiment:
    trials: Trials
    tasks: Sequence[str]  # unless --task names one
    samples: int  # unless --samples is given
    draw: Callable[[Figure, Tables], None]
    against: Callable[[Cell], list[Cell]] = lambda cell: []  # the baselines of a cell's paired tests
    more_tables: Callable[[Tables, Sequence[Setup]], Tables] = lambda tables, setups: {}
    shows: Callable[[Cell], bool] = lambda cell: True  # a trial may fill cells of another experiment
    compared: Sequence[str] = ("accuracy", "oracle_probability", "log_perplexity")  # in the paired tests
    once: Trials = lambda setup, samples: []  # more trials, on the first task only
    takes_shipped_prompts: bool = False  # it can do without a data set
    setup: Callable[[str, str, torch.device], Setup] = Setup

    def all_trials(self, setups: Sequence[Setup], samples: int | None) -> list[Trial]:
        count = samples or self.samples
        of_each_task = [trial for setup in setups for trial in self.trials(setup, count)]
        return self.once(setups[0], count) + of_each_task

    def prepare(self, options: Options, device: torch.device) -> Prepared:
        """Load the models, or train those that are missing, and check every trial before any starts."""
        if options.shipped_prompts and not self.takes_shipped_prompts:
            raise CtgenError("--shipped-prompts goes with alpha or rollout")
        sources = [options.task] if options.task else self.tasks
        setups = [self.setup(source, options.preset, device) for source in sources]
        by_task = {setup.name: setup for setup in setups}
        trials = self.all_trials(setups, options.samples)
        for setup in setups:
            guides = {trial.cell.guide for trial in trials if trial.cell.task == setup.name}
            setup.provide({"lm", "guide", "oracle", "oracle-lm"} | (guides & set(PARTS)))
        if options.shipped_prompts:
            trials = [trial.on_openings(by_task[trial.cell.task].openings) for trial in trials]
        elif self.takes_shipped_prompts:
            _check_data(setups)

        def tables(entries: Entries) -> Tables:
            found = summaries.tables_of(trials, entries, self.shows, self.against, self.compared)
            return found | self.more_tables(found, setups)

        ready = [trial.ready(by_task[trial.cell.task], options.seed, options.batch_size) for trial in trials]
        small = all(setup.small for setup in setups)
        return Prepared(ready, identity(trials, by_task, options.seed), small, tables, self.draw)


def _check_data(setups: Sequence[Setup]) -> None:
    """If a data set cannot be read, name the way to do without it."""
    try:
        for setup in setups:
            setup.questions("test", 1)
    except CtgenError as error:
        raise CtgenError(f"{error}; or add --shipped-prompts, which needs no data set") from error


def identity(trials: Sequence[Trial], setups: Mapping[str, Setup], seed: int) -> dict[str, Any]:
    """Everything that the rows depend on."""
    models: dict[str, Any] = {}
    prompts, methods, cells = {}, {}, {}
    for trial in trials:
        task, setup = trial.cell.task, setups[trial.cell.task]
        models[f"{task} lm"], models[f"{task} oracle-lm"] = setup.lm, setup.oracle_lm
        for name in (trial.oracle, trial.cell.guide):
            models[f"{task} {name}"] = guide_named(setup, name)
        questions = setup.questions(trial.split, trial.samples)
        prompts[trial.name] = [len(questions), digest(questions)]
        methods[trial.name] = settings_of(trial.method, split=trial.split, tokens=trial.tokens)
        if trial.min_tokens:
            methods[trial.name]["min_tokens"] = trial.min_tokens
        cells[trial.name] = "; ".join(f"{cell.targets} {cell.setting}".strip() for cell in trial.cells)
    models = {name: fingerprint(model) for name, model in models.items()}
    facts = {"seed": seed, "prompts": prompts, "models": models, "methods": methods, "cells": cells}
    return {"trials": [trial.name for trial in trials], **facts}
