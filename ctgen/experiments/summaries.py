"""From a finished journal to tables: a row for each text, a summary of each cell, and paired tests."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctgen.errors import CtgenError
from ctgen.evaluation.diversity import self_bleu, words_of
from ctgen.evaluation.statistics import Columns, estimates, paired_tests
from ctgen.experiments.journal import Entries, Entry
from ctgen.experiments.runner import Tables
from ctgen.experiments.trials import Cell, Trial

KEYS = list(Cell._fields)
PAIR_KEYS = ["sample", "prompt_hash", "target"]  # a prompt's number in its run also gives its seed
WITH_INTERVALS = ("accuracy", "oracle_probability", "log_perplexity", "self_bleu", "model_evals")


def tables_of(
    trials: Sequence[Trial],
    entries: Entries,
    shows: Callable[[Cell], bool],
    against: Callable[[Cell], list[Cell]],
    compared: Sequence[str],
) -> Tables:
    """The last three arguments are those of `Experiment`."""
    cells, summary = {}, []
    for trial in trials:
        own = [entry for (name, _), entry in sorted(entries.items()) if name == trial.name]
        seconds = sum(entry["writing"] for entry in own)
        for place, cell in enumerate(trial.cells):
            if shows(cell):
                cells[cell] = rows_of(own, place)
                names = {**cell._asdict(), "split": trial.split}
                summary.append({**names, **_summarise(cells[cell]), "seconds": seconds})
    tests = [
        row for cell in cells for other in against(cell) for row in _compare(cell, other, cells, compared)
    ]
    return {
        "rows": pd.concat(cells, names=KEYS).reset_index(KEYS).reset_index(drop=True),
        "summary": pd.DataFrame(summary),
        "comparisons": pd.DataFrame(tests),
    }


def rows_of(entries: Sequence[Entry], place: int) -> pd.DataFrame:
    """The rows of one of a trial's cells, without their texts."""
    rows = pd.DataFrame(
        {"sample": e["sample"], "prompt_hash": e["prompt"], **e["rows"][place]} for e in entries
    )
    words = [words_of(text) for text in rows.pop("text")]
    rows["self_bleu"] = self_bleu(words) if len(words) > 1 else np.nan
    rows["model_evals"] = rows.lm_evals + rows.guide_evals
    return rows


def columns_of(rows: pd.DataFrame, metrics: Sequence[str]) -> Columns:
    return {name: rows[name].to_numpy(float) for name in metrics}


def with_intervals(rows: pd.DataFrame, metrics: Sequence[str]) -> dict[str, float]:
    """Each metric's mean, and the two ends of its interval. They are NaN if no row has that metric."""
    found = estimates(columns_of(rows, metrics))
    return {
        name + end: figure
        for name in (metric.removeprefix("log_") for metric in metrics)
        for end, figure in zip(("", "_low", "_high"), found.get(name, [np.nan] * 3), strict=True)
    }


def paired(ours: pd.DataFrame, theirs: pd.DataFrame, metrics: Sequence[str]) -> tuple[Columns, Columns]:
    """The metrics of the rows that have the same prompt, target and seed in both runs, pair by pair."""
    for rows in (ours, theirs):
        if lacking := [name for name in (*PAIR_KEYS, *metrics) if name not in rows]:
            raise CtgenError(f"these rows cannot be paired without their columns {', '.join(lacking)}")
        if rows.duplicated(PAIR_KEYS).any():
            raise CtgenError("a prompt, target and seed is there twice; pass the rows of one run at a time")
    shared = ours[PAIR_KEYS].merge(theirs[PAIR_KEYS])
    if shared.empty:
        raise CtgenError("the two runs share no prompt with the same target and seed, so no rows pair up")
    first, second = (columns_of(shared.merge(rows), metrics) for rows in (ours, theirs))
    return first, second


def _summarise(rows: pd.DataFrame) -> dict[str, Any]:
    summary = {"samples": len(rows), **with_intervals(rows, WITH_INTERVALS)}
    # Two kinds of error: the guide knows that the text is off target, or it is content and the oracle is not.
    errors = (1 - rows.accuracy).where(rows.guide_probability.notna())
    content = rows.guide_probability > 0.5
    summary |= {"missed": (errors * ~content).mean(), "fooled": (errors * content).mean()}
    return summary | {
        name: rows[name].mean() for name in ("guide_probability", "tokens", "lm_evals", "guide_evals")
    }


def _compare(
    cell: Cell, other: Cell, cells: dict[Cell, pd.DataFrame], metrics: Sequence[str]
) -> list[dict[str, Any]]:
    """`cell` minus `other`, on the prompts that both have."""
    names = {f"against_{key}": getattr(other, key) for key in ("guide", "method", "setting")}
    tests = []
    for metric, test in paired_tests(*paired(cells[cell], cells[other], metrics)).items():
        low, high = test.pop("interval")
        tests.append({**cell._asdict(), **names, "metric": metric, **test, "low": low, "high": high})
    return tests
