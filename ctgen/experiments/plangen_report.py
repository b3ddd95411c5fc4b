"""`ctgen reproduce plangen`: its tables and its figure. No table holds a text."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ctgen.errors import CtgenError
from ctgen.evaluation.diversity import self_bleu, words_of
from ctgen.evaluation.statistics import interval
from ctgen.experiments.figures import PALETTE, bars_of
from ctgen.experiments.journal import Entries
from ctgen.experiments.plangen import GUIDED_RECORDS, VARIANTS, Study, Variant, reference_plans
from ctgen.experiments.runner import Options, Prepared, Tables
from ctgen.plangen import metrics
from ctgen.plangen.delexicalise import keeps_values
from ctgen.plangen.records import Plan, Record
from ctgen.plangen.sources import ENRICHED, files_of, read_split
from ctgen.tasks.catalogue import PLANGEN_DATA

BARS = {"likelihood": "grey", "rl": "blue"}  # the colour of each kind of training, and of decoding
BARS |= {"greedy": "blue", "rerank": "orange", "ppl-mcts": "green", "split": "red", "all": "pink"}
MEANS = ("parent", "meteor", "s_bleu", "in_order", "keeps_values", "follows")
RESAMPLES = 1000


def prepare(options: Options, device: torch.device) -> Prepared:
    if options.preset != "small" or options.batch_size:
        raise CtgenError("plangen takes no --preset or --batch-size; train a folder, and name it with --task")
    study = Study(options.task, options.samples, options.seed, device)
    return Prepared(study.trials(), study.identity(), options.task is None, partial(tables_of, study), draw)


def _written(entries: Entries, variant: Variant, number: int) -> tuple[Plan, str]:
    """The plan, which is empty if there was none, and the text."""
    [row] = entries[variant.name, number]["rows"]
    return tuple(row["plan"] or ()), row["text"]


def _row(record: Record, plan: Plan, text: str) -> dict[str, Any]:
    row: dict[str, Any] = {"categories": "seen" if record.seen else "unseen", "keys": len(record.slots)}
    row |= dict(zip(metrics.BLEU_COUNTS, metrics.bleu_counts(text, record.references), strict=True))
    row["parent"] = 100 * metrics.parent(text, record)
    row["meteor"] = 100 * metrics.meteor(text, record.references)
    row["keeps_values"] = int(keeps_values(record, plan or tuple(range(len(record.slots))), text))
    if plan:
        found = metrics.told(record, plan, text)
        row |= {"s_bleu": 100 * metrics.plan_bleu(plan, found), "in_order": int(found == plan)}
        row["follows"] = int(metrics.follows(record, plan, text))
    return row


def _bleus(rows: pd.DataFrame) -> np.ndarray:
    """Corpus BLEU, then that of each resampling. Tables of one length are resampled alike, so they pair."""
    counts = rows[list(metrics.BLEU_COUNTS)].to_numpy()
    weights = np.random.default_rng(0).multinomial(len(rows), [1 / len(rows)] * len(rows), RESAMPLES)
    return np.array([metrics.bleu_of(total) for total in [counts.sum(0), *(weights @ counts)]])


def _spread(name: str, values: np.ndarray) -> dict[str, float]:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return {name: values[0], f"{name}_low": low, f"{name}_high": high}


def _summarise(rows: pd.DataFrame) -> dict[str, float]:
    means = rows.reindex(columns=MEANS).mean().to_dict()
    low, high = interval(rows.follows) if "follows" in rows else (np.nan, np.nan)
    ends = {"follows_low": low, "follows_high": high}
    return {"samples": len(rows), **_spread("bleu", _bleus(rows)), **means, **ends}


def _baselines(variant: Variant) -> list[Variant]:
    """The variants that differ from this one in one respect."""
    if variant.decoding != "greedy":
        return [variant._replace(decoding="greedy")]
    simpler = {"predicted": "none", "oracle": "predicted"}.get(variant.plan)
    others = [variant._replace(plan=simpler)] if simpler else []
    if variant.training == "rl" and variant.plan != "reversed":
        others.append(variant._replace(training="likelihood"))
    return others


def _compare(ours: pd.DataFrame, theirs: pd.DataFrame) -> list[dict[str, Any]]:
    """Ours minus theirs. The rows pair by their index, which is the record's number."""
    theirs = theirs.loc[ours.index]
    tests = [{"metric": "bleu", **_spread("difference", _bleus(ours) - _bleus(theirs))}]
    for metric in ("parent", "s_bleu", "keeps_values", "follows"):
        if metric in ours and metric in theirs:
            gains = ours[metric] - theirs[metric]
            low, high = interval(gains)
            ends = {"difference_low": low, "difference_high": high}
            tests.append({"metric": metric, "difference": gains.mean(), **ends})
    return tests


def _plans(study: Study, entries: Entries, seen: bool) -> dict[str, float]:
    """How often a plan is that of some reference. Records with one key, or no known plan, are left out."""
    cases, kept, whole = [], [], PLANGEN_DATA[study.name].whole
    for number, record in enumerate(study.records):
        if record.seen != seen:
            continue
        plan, _ = _written(entries, Variant("rl", "predicted"), number)
        given = tuple(range(len(record.slots)))
        shortest = len(given) if whole else 1
        known = [found for found in reference_plans(record) if len(found) >= shortest]
        if known and len(given) > 1:
            cases.append((plan in known, given in known, max(metrics.plan_bleu(p, plan) for p in known)))
        if len(given) > 2:
            kept += [keeps_values(record, given, text) for text in record.references]
    means = pd.DataFrame(cases, columns=["plan_accuracy", "given_order", "plan_bleu"]).mean()
    return {"samples": len(cases), **means, "references_keep_values": fmean(kept or [np.nan])}


def delexicaliser(records: Sequence[Record]) -> dict[str, float]:
    """F against the annotated plans, for references whose annotation has every slot, and two or more."""
    pairs = [
        (found, marked)
        for record in records
        for found, marked in zip(reference_plans(record), record.annotated, strict=False)
        if marked and len(marked) == len(record.slots) > 1
    ]
    whole = [found == marked for found, marked in pairs if len(found) == len(marked)]
    return {
        "references": len(pairs),
        "same_plan": sum(whole) / max(1, len(pairs)),
        "finds_every_slot": len(whole) / max(1, len(pairs)),
        "same_when_all_found": sum(whole) / max(1, len(whole)),
    }


def _alike(groups: Sequence[Sequence[str]]) -> float:
    """Self-BLEU-4 within each record's three texts."""
    scores = [fmean(self_bleu([words_of(text) for text in texts], 4)) for texts in groups if len(texts) == 3]
    return fmean(scores) if scores else np.nan


def _diversity(study: Study, entries: Entries, seen: bool) -> dict[str, float]:
    """How alike a record's texts are for three plans, and how alike three of its references are."""
    numbers = [i for i in study.long[:GUIDED_RECORDS] if study.records[i].seen == seen]
    variants = [Variant("rl", plan) for plan in ("predicted", "shuffled", "reversed")]
    ours = [[_written(entries, variant, i)[1] for variant in variants] for i in numbers]
    people = [study.records[i].references[:3] for i in numbers]
    return {"samples": len(numbers), "across_plans": _alike(ours), "across_references": _alike(people)}


def _subsets(study: Study, variant: Variant, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """A greedy variant that guided decoding starts from is also shown on the guided records alone."""
    if variant.on_few:
        return {"guided": rows}
    if variant.decoding == "greedy" and variant._replace(decoding="rerank") in VARIANTS:
        return {"all": rows, "guided": rows.loc[study.long[:GUIDED_RECORDS]]}
    return {"all": rows}


def tables_of(study: Study, entries: Entries) -> Tables:
    @cache  # many variants write the same text
    def row_of(number: int, plan: Plan, text: str) -> dict[str, Any]:
        return _row(study.records[number], plan, text)

    cells, summary, tests = {}, [], []
    for variant in VARIANTS:
        if numbers := study.numbers(variant):
            scored = [row_of(i, *_written(entries, variant, i)) for i in numbers]
            cells[variant] = pd.DataFrame(scored, pd.Index(numbers, name="sample"))
    for variant, rows in cells.items():
        for records, subset in _subsets(study, variant, rows).items():
            for categories, own in subset.groupby("categories"):
                names = {"task": study.name, "method": variant.name, **variant._asdict()}
                names |= {"records": records, "categories": categories}
                summary.append({**names, **_summarise(own)})
                if records == "guided" and not variant.on_few:
                    continue  # it is compared on all the records
                for other in _baselines(variant):
                    for test in _compare(own, cells[other]):
                        tests.append({**names, "against": other.name, **test})

    tables = {
        "rows": pd.concat({v.name: rows for v, rows in cells.items()}, names=["method"]).reset_index(),
        "summary": pd.DataFrame(summary),
        "comparisons": pd.DataFrame(tests),
        "plans": _by_category(partial(_plans, study, entries)),
        "diversity": _by_category(partial(_diversity, study, entries)),
    }
    if study.name == "webnlg" and files_of(ENRICHED, study.split):
        marked = read_split(ENRICHED, study.split)
        tables["delexicaliser"] = _by_category(
            lambda seen: delexicaliser([r for r in marked if r.seen == seen])
        )
    return tables


def _by_category(figures: Callable[[bool], dict[str, float]]) -> pd.DataFrame:
    return pd.DataFrame({"categories": name, **figures(name == "seen")} for name in ("seen", "unseen"))


def _bars(ax: Axes, cells: pd.DataFrame, metric: str, series: str, width: float) -> None:
    """A group of bars for each plan, with a bar for each value in the column `series`."""
    plans, kinds = list(cells.plan.unique()), cells.groupby(series, sort=False)
    for i, (kind, own) in enumerate(kinds):
        places = [plans.index(plan) + (i - (len(kinds) - 1) / 2) * width for plan in own.plan]
        ax.bar(places, own[metric], width, yerr=bars_of(own, metric), color=PALETTE[BARS[kind]], label=kind)
    ax.set_xticks(range(len(plans)), plans)


def draw(figure: Figure, tables: Tables) -> None:
    groups = tables["summary"].groupby("categories")
    figure.set_size_inches(10, 0.6 + 2.9 * len(groups))
    grid = figure.subplots(len(groups), 3, squeeze=False, sharey="col", width_ratios=[4, 3, 3])
    for (quality, following, steered), (categories, cells) in zip(grid, groups, strict=True):
        whole = cells[(cells.records == "all") & (cells.decoding == "greedy")]
        few = cells[(cells.records == "guided") & (cells.plan != "reversed")]
        _bars(quality, whole, "bleu", "training", 0.4)
        _bars(following, whole[whole.plan != "none"], "follows", "training", 0.4)
        _bars(steered, few, "follows", "decoding", 0.17)
        quality.set(title=f"BLEU, {categories} categories", xlabel="plan")
        following.set(title="In order, with every value", xlabel="plan", ylim=(0, 1))
        steered.set(title="The same, with guided decoding", xlabel="plan, of three keys or more", ylim=(0, 1))
    legend = {name: bar for ax in grid[0] for bar, name in zip(*ax.get_legend_handles_labels(), strict=True)}
    legend.pop("greedy", None)  # those bars are the texts after RL, and have their colour
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=6)
