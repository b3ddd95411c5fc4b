"""Stop rules on the task of `ctgen reproduce frontier`, beside its stored runs.

That is the project of release 0.1.0, whose guide is overconfident. For any other task or rule, use `sweep`.
"""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

from ctgen.course.lesson import openings, reproduced
from ctgen.course.project.benches import setup
from ctgen.errors import CtgenError, check_count
from ctgen.evaluation.oracles import verdicts
from ctgen.evaluation.statistics import paired_test
from ctgen.experiments import adaptive_figures
from ctgen.experiments.adaptive import GUIDE, PROJECT_TOKENS, with_rule
from ctgen.experiments.guides import guide_named
from ctgen.experiments.setups import prompt_hash
from ctgen.experiments.summaries import PAIR_KEYS, paired, with_intervals
from ctgen.generation import generate
from ctgen.methods.mcts.stopping import StopRule

METRICS = ("accuracy", "oracle_probability", "model_evals")


def run(
    rule: StopRule, prompts: Sequence[str], targets: Sequence[str], progress: bool = False
) -> pd.DataFrame:
    """A row for each prompt: its text, what the oracle makes of it, and what it cost.

    As in the stored runs, a prompt's number (`sample`) is also its seed.
    """
    if not callable(rule):
        raise CtgenError(f"a rule must be a function of the roll-outs, not {type(rule).__name__}")
    guide, method = guide_named(setup(), GUIDE), with_rule(rule)
    results = generate(
        setup().lm,
        guide,
        prompts,
        targets,
        method,
        max_new_tokens=PROJECT_TOKENS,
        seed=range(len(prompts)),
        batch_size=100,
        progress=progress,
    )
    texts = [result.whole for result in results]
    right, probability = verdicts(setup().part("oracle"), texts, targets)
    columns = {
        "text": texts,
        "target": targets,
        "accuracy": right.int().tolist(),
        "oracle_probability": probability.tolist(),
        "model_evals": [result.lm_evals + result.guide_evals for result in results],
        "sample": range(len(prompts)),
        "prompt_hash": [prompt_hash(prompt) for prompt in prompts],
    }
    return pd.DataFrame(columns)


def live(rule: StopRule, samples: int = 100) -> pd.DataFrame:
    """`run` on the first of the stored runs' prompts, with their targets."""
    check_count("samples", samples)
    if samples > len(openings()):
        raise CtgenError(f"samples must be at most {len(openings())}, the number of the course's prompts")
    questions = setup().questions("openings", samples)
    return run(rule, [q.prompt for q in questions], [q.even for q in questions])


def summarise(rows: pd.DataFrame) -> dict[str, float]:
    return {"samples": len(rows), **with_intervals(rows, METRICS)}


def compare(rows: pd.DataFrame, against: str | pd.DataFrame = "adaptive") -> pd.DataFrame:
    """Paired differences from another live run, or from a stored one by name.

    Two rows are a pair if they have the same prompt, target and seed. Rows with no partner are left out.
    """
    if isinstance(against, str):
        stored = dict(list(reproduced("frontier")["rows"].groupby("setting", sort=False)))
        if against not in stored:
            raise CtgenError(f"no stored run {against!r}; choose from: {', '.join(stored)}")
        against = stored[against]
    ours, theirs = paired(rows, against, METRICS)
    table = {}
    for metric in METRICS:
        first, second = ours[metric], theirs[metric]
        test = paired_test(first.round(3), second.round(3))  # as the stored rows are rounded
        table[metric] = [first.mean(), second.mean(), test["difference"], *test["interval"], test["p"]]
    return pd.DataFrame(table, ["yours", "theirs", "difference", "low", "high", "p"]).T


def plot(runs: Mapping[str, pd.DataFrame], metric: str = "accuracy", ax: Axes | None = None) -> None:
    """Live runs, by name, over the stored runs on the prompts that they all have. Bars are 95% intervals."""
    ax = ax or plt.subplots(figsize=(8, 4.2))[1]
    stored = reproduced("frontier")["rows"]
    for rows in runs.values():
        stored = stored.merge(rows[PAIR_KEYS])
    if stored.empty:
        raise CtgenError("these runs and the stored ones share no prompt, so they cannot be drawn together")
    cells = [{"setting": name, **summarise(own)} for name, own in stored.groupby("setting", sort=False)]
    adaptive_figures.frontier_panel(ax, pd.DataFrame(cells), metric)
    for (name, rows), marker in zip(runs.items(), "*PXh" * len(runs), strict=False):
        point = pd.DataFrame([summarise(rows.merge(stored[PAIR_KEYS].drop_duplicates()))])
        adaptive_figures.points(ax, point, metric, fmt=marker, color="black", ms=11, label=f"live: {name}")
    ax.legend(loc="lower right", fontsize="small")
