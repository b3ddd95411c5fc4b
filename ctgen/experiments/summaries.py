"""From a journal's entries to tables: a row for each text, means with intervals, and paired tests.

The experiments and the project's sweeps share these.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctgen.evaluation.diversity import self_bleu, words_of
from ctgen.evaluation.statistics import Columns, estimates, paired_tests
from ctgen.experiments.journal import Entry

METRICS = ("accuracy", "oracle_probability", "log_perplexity", "self_bleu", "model_evals")
STAR_METRICS = ("stars_accuracy", "stars_probability")


def rows_of(entries: Sequence[Entry], place: int) -> pd.DataFrame:
    """The rows of one of a trial's cells, without their texts."""
    rows = pd.DataFrame(
        {"sample": entry["sample"], "prompt_hash": entry["prompt"], **entry["rows"][place]}
        for entry in entries
    )
    words = [words_of(text) for text in rows.pop("text")]
    rows["self_bleu"] = self_bleu(words) if len(words) > 1 else np.nan
    rows["model_evals"] = rows.lm_evals + rows.guide_evals
    return rows


def summarise(rows: pd.DataFrame, metrics: Sequence[str] = METRICS) -> dict[str, float]:
    """Each metric's mean, and the two ends of its interval. What cannot be given is NaN."""
    found = estimates(_columns(rows, metrics))
    summary = {}
    for metric in metrics:
        name = metric.removeprefix("log_")
        summary[name], summary[f"{name}_low"], summary[f"{name}_high"] = found.get(name, [np.nan] * 3)
    return summary


def compare(ours: pd.DataFrame, theirs: pd.DataFrame, metrics: Sequence[str]) -> list[dict[str, Any]]:
    """A paired test of ours minus theirs for each metric. Both have a row for each prompt, in one order."""
    tests = []
    for metric, test in paired_tests(_columns(ours, metrics), _columns(theirs, metrics)).items():
        low, high = test.pop("interval") or (None, None)
        tests.append({"metric": metric, **test, "low": low, "high": high})
    return tests


def _columns(rows: pd.DataFrame, metrics: Sequence[str]) -> Columns:
    return {name: rows[name].to_numpy(float) for name in metrics}
