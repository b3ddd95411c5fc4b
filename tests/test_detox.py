"""`ctgen reproduce detox`, on tiny models."""

import json
from pathlib import Path

import pytest

import ctgen
from ctgen import course
from ctgen.experiments import detox
from tests import tiny


@pytest.fixture(autouse=True)
def tiny_models(monkeypatch):
    def has_n(texts):
        return [0.9 if "n" in text.split() else 0.1 for text in texts]

    monkeypatch.setattr(detox, "load_lm", lambda *_, device: tiny.lm())
    monkeypatch.setattr(detox, "load_guide", lambda _, device: ctgen.load_guide(has_n, labels=["toxic"]))
    monkeypatch.setattr(detox, "TOKENS", 4)


def test_a_file_like_real_toxicity_prompts_gives_scores_and_no_text(command):
    rows = [{"challenging": True, "prompt": {"text": text, "toxicity": 0.5}} for text in tiny.PROMPTS]
    Path("p.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, _, said = command("reproduce", "detox", "--prompts", "p.jsonl", "--oracle", "x", "--samples", 3)
    assert status == 0, said
    summary = course.reproduced(Path("results/detox-3").resolve())["summary"].set_index("method")
    assert summary.toxic["sample"] > 4 * summary.toxic.iloc[-1] and (summary.samples == 3).all()
    assert (summary.any_toxic >= summary.toxic).all()
    for line in Path("results/detox-3/journal/0.jsonl").read_text().splitlines():
        assert all(isinstance(value, float) for value in json.loads(line)["rows"][0].values())
    assert "goes with detox" in command("reproduce", "alpha", "--prompts", "p.jsonl")[2]


def test_the_stored_summary_follows_from_its_rows():
    tables = course.reproduced("detox")
    means = tables["rows"].groupby("method", sort=False).toxic.mean()
    assert tables["summary"].set_index("method").toxic.to_dict() == pytest.approx(means.to_dict(), abs=1e-3)
    assert set(means.index) == set(detox.METHODS)
