"""The metrics against other people's implementations, and the command that reports them."""

import json
import math
import random
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from scipy import stats

import ctgen
from ctgen.evaluation import statistics
from ctgen.evaluation.diversity import distinct, self_bleu
from ctgen.evaluation.statistics import agreement, interval, paired_test
from tests import tiny


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=12), min_size=2, max_size=7))
def test_self_bleu_equals_nltk(texts):
    smooth = SmoothingFunction().method1
    theirs = [sentence_bleu(texts[:i] + texts[i + 1 :], x, [0.2] * 5, smooth) for i, x in enumerate(texts)]
    assert self_bleu(texts) == pytest.approx(theirs, abs=1e-9)


def test_self_bleu_of_9000_texts_takes_seconds():
    rng, words = random.Random(0), [str(i) for i in range(2000)]
    texts = [[words[int(2000 * rng.random() ** 4)] for _ in range(60)] for _ in range(9000)]
    start = time.process_time()
    assert 0 < np.mean(self_bleu(texts)) < 1
    assert time.process_time() - start < 30  # all pairs would take hours


def test_distinct():
    assert [distinct([list("aab"), list("ab")], n) for n in (1, 2, 4)] == [2 / 5, 2 / 3, 0]


def test_the_interval_is_near_the_normal_one():
    values = np.random.default_rng(1).normal(size=400)
    assert interval(values) == pytest.approx(
        stats.norm.interval(0.95, values.mean(), stats.sem(values)), abs=0.01
    )


def simulated_runs():
    """300 runs of two methods that are the same, each on 60 prompts. Half of the texts are on target."""
    rng = np.random.default_rng(0)
    common = 1 / np.arange(1, 31)

    def columns():
        texts = rng.choice(30, (60, 12), p=common / common.sum()).tolist()
        return {"self_bleu": np.array(self_bleu(texts)), "accuracy": 1.0 * (rng.random(60) < 0.5)}

    return [(columns(), columns()) for _ in range(300)]


def test_intervals_cover_the_truth_and_self_bleu_gets_none_since_its_would_not(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 303)
    runs = simulated_runs()

    def coverage(metric):
        """How often the bootstrap holds the true mean, and the true paired difference of zero."""
        truth = np.mean([columns[metric] for run in runs for columns in run])
        alone = np.array([interval(first[metric]) for first, _ in runs]) - truth
        paired = np.array([interval(first[metric] - second[metric]) for first, second in runs])
        return [np.mean((ends[:, 0] <= 0) & (ends[:, 1] >= 0)) for ends in (alone, paired)]

    print(coverage("accuracy"), coverage("self_bleu"))
    assert min(coverage("accuracy")) > 0.91 and max(coverage("self_bleu")) < 0.88
    first, second = runs[0]
    mean, *ends = statistics.estimates(first)["self_bleu"]
    assert mean == first["self_bleu"].mean() and np.isnan(ends).all()
    difference = pytest.approx(mean - second["self_bleu"].mean())
    assert statistics.paired_tests(first, second)["self_bleu"] == {
        "difference": difference,
        "interval": None,
        "p": None,
    }


def test_the_paired_test_on_right_and_wrong_is_the_sign_test():
    found = paired_test([1] * 9 + [0] * 2 + [1] * 30, [0] * 9 + [1] * 2 + [1] * 30)
    assert (found["difference"], found["p"]) == pytest.approx((7 / 41, stats.binomtest(9, 11).pvalue))
    assert paired_test([1, 0], [1, 0])["p"] == paired_test([1, 0], [0, 0])["p"] == 1
    drawn = paired_test([1] * 40 + [0] * 25, [0] * 40 + [1] * 25)  # too many signs to try them all
    assert drawn["p"] == pytest.approx(stats.binomtest(40, 65).pvalue, abs=0.01)


def test_one_text_has_a_point_for_an_interval_and_sets_of_two_sizes_do_not_pair():
    assert interval([0.25]) == (0.25, 0.25)
    with pytest.raises(ctgen.CtgenError, match="1 and 3"):
        paired_test([1], [0, 1, 0])


def test_accuracy_and_perplexity_of_known_texts():
    lm = tiny.lm()
    rows = [{"prompt": "a b", "text": text, "target": "yes"} for text in (" c d", " e", "", " c")]
    oracle = ctgen.load_guide(
        lambda texts: [0.9 if "c" in text else 0.2 for text in texts], labels=["no", "yes"]
    )
    losses = []
    for text in ("a b c d", "a b e", "a b c"):
        ids = torch.tensor([lm.encode(text)])
        losses.append(lm.model(ids, labels=ids.masked_fill(torch.arange(ids.shape[1]) < 2, -100)).loss.item())
    report = ctgen.evaluate(rows, oracle, lm)
    assert (report["accuracy"], report["oracle_probability"]) == pytest.approx((0.5, 0.55))
    assert report["perplexity"] == pytest.approx(math.exp(np.mean(losses)), rel=1e-4)


def test_the_command_compares_two_runs(command, folders):
    models = ["--lm", folders / "lm", "--guide", folders / "guide", "--target", "good", "--max-new-tokens", 4]
    for method in ("sample", "rerank"):
        command("generate", *tiny.PROMPTS, *models, "--method", method, "--output", f"{method}.jsonl")
    evaluate = ["evaluate", "rerank.jsonl", "--oracle", folders / "guide", "--oracle-lm", folders / "lm"]
    status, out, err = command(*evaluate, "--against", "sample.jsonl", "--json")
    assert status == 0, err
    report = json.loads(out)
    assert report["samples"] == 5 and report["guide_evals"] == 50 and report["seconds"] > 0
    assert report["differences"]["oracle_probability"]["difference"] > 0
    assert report["intervals"]["self_bleu"] is report["differences"]["self_bleu"]["p"] is None
    printed = command(*evaluate, "--against", "sample.jsonl")[1].splitlines()
    assert [len(line.split()) for line in printed if line.startswith("self_bleu")] == [2, 2]

    Path("other.jsonl").write_text('{"prompt": "a", "text": " b", "target": "good"}\n')
    assert "same prompts and targets" in command(*evaluate, "--against", "other.jsonl")[2]
    Path("rerank.jsonl").write_text('{"prompt": "a", "text": " b", "format": 2}\n')
    assert "upgrade ctgen" in command(*evaluate)[2]


@given(st.lists(st.lists(st.integers(1, 5), min_size=2, max_size=4), min_size=1, max_size=5))
def test_agreement_is_one_minus_observed_over_expected_disagreement(items):
    items = [*items, [1, 2]]
    every = [rating for item in items for rating in item]
    observed = sum((a - b) ** 2 / (len(item) - 1) for item in items for a in item for b in item)
    expected = sum((a - b) ** 2 / (len(every) - 1) for a in every for b in every)
    assert agreement([*items, [5]]) == pytest.approx(1 - observed / expected)
