"""How sure a mean is: bootstrap intervals, and a paired test between two methods on the same prompts."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import stats

from ctgen.errors import CtgenError

RESAMPLES = 9999
AT_ONCE = 101  # resamples in memory
# A text's Self-BLEU depends on all the other texts. The bootstrap and the sign test take the scores to be
# independent, and would claim far too much. So it has a mean and a difference, but no interval and no p.
UNTESTED = ("self_bleu",)
Values = Sequence[float] | np.ndarray
Columns = Mapping[str, np.ndarray]  # each metric for each text, with NaN where a text has none


def interval(values: Values, statistic: Callable[..., Any] = np.mean) -> tuple[float, float]:
    """A 95% percentile bootstrap interval over the texts. `statistic` takes a sample and an `axis`."""
    sample = np.asarray(values, dtype=float)
    if len(sample) == 1:  # every resample is the sample itself
        return float(statistic(sample)), float(statistic(sample))
    low, high = stats.bootstrap(
        [sample],
        statistic,
        n_resamples=RESAMPLES,
        batch=AT_ONCE,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


def estimates(columns: Columns) -> dict[str, list[float]]:
    """The mean of each metric that some text has, and the two ends of its interval, or NaN for those.

    Those of `log_perplexity` come back as `perplexity`, which is therefore a geometric mean.
    """
    found = {}
    for name, values in columns.items():
        known = values[~np.isnan(values)]
        if len(known):
            ends = (np.nan, np.nan) if name in UNTESTED else interval(known)
            figures = np.array([known.mean(), *ends])
            if name == "log_perplexity":
                name, figures = "perplexity", np.exp(figures)
            found[name] = figures.tolist()
    return found


def sign_flip_p(differences: np.ndarray) -> float:
    """The chance of a sum as far from zero as this one, if each difference were as likely to be negated."""
    moved, rng = differences[differences != 0], np.random.default_rng(0)

    def distance(sample: np.ndarray, axis: int) -> np.ndarray:
        return abs(sample.sum(axis)).round(9)  # so that floating-point error breaks no tie

    def flipped(size: tuple[int, ...]) -> np.ndarray:
        return moved * rng.choice([1, -1], size)

    if len(moved) < 2:
        return 1.0
    if 2 ** len(moved) <= RESAMPLES:  # few enough to try every choice of signs
        test = stats.permutation_test([moved], distance, permutation_type="samples", alternative="greater")
    else:  # `permutation_test` can draw the signs too, but it takes ten times as long
        test = stats.monte_carlo_test(
            moved, flipped, distance, n_resamples=RESAMPLES, batch=AT_ONCE, alternative="greater"
        )
    return float(test.pvalue)


def paired_test(first: Values, second: Values) -> dict[str, Any]:
    """The mean of first - second, its interval, and its two-sided p. The two are in the same order."""
    if len(first) != len(second):
        raise CtgenError(f"a paired test needs two sets of one size, not {len(first)} and {len(second)}")
    differences = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    mean = float(differences.mean())
    return {"difference": mean, "interval": interval(differences), "p": sign_flip_p(differences)}


def paired_tests(first: Columns, second: Columns) -> dict[str, dict[str, Any]]:
    """`paired_test` for each metric, on the pairs in which both texts have it."""
    tests = {}
    for name, values in first.items():
        both = ~np.isnan(values) & ~np.isnan(second[name])
        if not both.any():
            continue
        if name in UNTESTED:
            difference = float((values - second[name])[both].mean())
            tests[name] = {"difference": difference, "interval": None, "p": None}
        else:
            tests[name] = paired_test(values[both], second[name][both])
    return tests


def total_variation(p: Mapping[Any, float], q: Mapping[Any, float]) -> float:
    """The share of probability that would have to move to turn p into q."""
    return sum(abs(p.get(x, 0) - q.get(x, 0)) for x in {*p, *q}) / 2


def agreement(ratings: Sequence[Sequence[float]]) -> float:
    """Krippendorff's α on an interval scale, from each item's ratings: 1 is unanimity, and 0 is chance.

    Items with one rating are left out. It is NaN if none has two, or if all ratings are the same.
    """
    shared = [np.asarray(item, dtype=float) for item in ratings if len(item) > 1]
    if not shared or not (overall := np.concatenate(shared).var(ddof=1)):
        return float("nan")
    within = np.average([item.var(ddof=1) for item in shared], weights=[len(item) for item in shared])
    return float(1 - within / overall)
