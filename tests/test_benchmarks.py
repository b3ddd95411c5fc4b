"""The baseline must be the same search, or the ratios mean nothing."""

import json
import sys
from pathlib import Path

import pytest

import ctgen
from benchmarks import speed
from benchmarks.plain import PlainMCTS
from tests import tiny


def test_the_plain_search_writes_the_engines_tokens_at_one_step_and_one_pass_a_simulation():
    lm, guide = tiny.lm(), tiny.classifier()
    plain, engine = (
        ctgen.generate(
            lm, guide, tiny.PROMPTS, tiny.TARGETS, method(iterations=12, children=6), max_new_tokens=6
        )
        for method in (PlainMCTS, ctgen.PPLMCTS)
    )
    assert tiny.tokens(plain) == tiny.tokens(engine)
    for slow, fast in zip(plain, engine, strict=True):
        assert fast.guide_evals <= slow.guide_evals <= 12 * len(slow.token_ids)
        assert fast.lm_evals <= slow.lm_evals <= 13 * len(slow.token_ids)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_offline_benchmark_runs(device, monkeypatch):
    sizes = ["--batch", "2", "--tokens", "2", "--iterations", "4"]
    monkeypatch.setattr(
        sys, "argv", ["", "--offline", "--details", "--device", device, *sizes, "--output", "x.json"]
    )
    assert speed.main() == 0
    assert 0 < json.loads(Path("x.json").read_text())["rows"][-1]["share_in_products"] <= 1
