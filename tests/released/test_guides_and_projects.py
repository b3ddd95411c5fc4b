"""Distilled guides, a sweep and submissions that commit 68e0cac wrote still open, and resume.

`guides_and_projects.py` made them.
"""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.files.fingerprints import fingerprint
from ctgen.loading import DTYPES
from tests import tiny
from tests.released.guides_and_projects import TEXTS, distill, every_kind, sweep, tokens_of


@pytest.fixture
def released():
    """Unpacks the folders, and gives what that commit got from them."""
    shutil.unpack_archive(Path(__file__).with_name("guides_and_projects.zip"))
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def drawn(monkeypatch):
    """The size of each chunk of samples that is drawn."""
    sizes, decode = [], ctgen.Sample.decode

    def counted(self, job):
        sizes.append(len(job.requests))
        return decode(self, job)

    monkeypatch.setattr(ctgen.Sample, "decode", counted)
    return sizes


def assert_scores(guide, expected, tolerance=1e-3):
    torch.testing.assert_close(guide(TEXTS).cpu(), torch.tensor(expected), atol=tolerance, rtol=0)


def test_the_stored_hash_of_every_kind_of_model_is_accepted_for_that_model(released):
    marks = {kind: fingerprint(model) for kind, model in every_kind().items()}
    assert {kind: mark.sampled for kind, mark in marks.items()} == released["fingerprints"]
    assert all(mark.matches(released["fingerprints"][kind]) for kind, mark in marks.items())


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_distilled_guide_opens_until_its_lm_changes(released, dtype):
    tolerance = 1e-3 if dtype == "float32" else 0.03
    assert_scores(ctgen.load_guide("distilled", dtype=dtype), released["scores"]["classifier"], tolerance)
    assert_scores(ctgen.load_guide("from-function", dtype=dtype), released["scores"]["function"], tolerance)
    tiny.change_one_weight("cache/hub/tiny--gpt2")
    with pytest.raises(ctgen.CtgenError, match="weights of tiny/gpt2 have changed"):
        ctgen.load_guide("distilled", dtype=dtype)


@pytest.mark.parametrize(
    "folder, teacher, chunks",
    [
        ("distilled", "classifier", []),
        ("killed-sampling", "classifier", [32]),
        ("killed-fitting", "classifier", []),
        ("killed-function", "function", [32]),
        ("from-function", "function", [128, 32]),
    ],
)
def test_distilling_goes_on_to_the_same_guide(released, drawn, folder, teacher, chunks):
    distill(folder, tiny.hashed if teacher == "function" else None)
    assert drawn == chunks and not list(Path(folder).glob("checkpoint*"))
    assert_scores(ctgen.load_guide(folder), released["scores"][teacher], 0.005)


def test_a_sweep_opens_and_goes_on_to_the_same_rows(released):
    """Its methods run again, since their seconds and evaluations belong to the code that ran them."""
    stored, journal = course.reproduced(Path("sweep").resolve()), Path("sweep/journal/0.jsonl").read_text()
    assert stored["summary"].method.tolist() == ["fixed 0", "fixed 2", "mine"] and len(stored["comparisons"])
    sweep("sweep")
    columns = ["method", "sample", "prompt_hash", "target", "accuracy", "oracle_probability"]
    rows = course.reproduced(Path("sweep").resolve())["rows"]
    pd.testing.assert_frame_equal(rows[columns], stored["rows"][columns], atol=1e-3)
    assert Path("sweep/journal/0.jsonl").read_text().startswith(journal)


def students(released):
    """Bo's lambda and class are pickled as bytecode, which only the same version of Python can run."""
    return ["ada", "bo"] if list(sys.version_info[:2]) == released["python"] else ["ada"]


def test_a_submission_writes_the_same_tokens(released):
    for name in students(released):
        assert tokens_of(project.load_method(f"class/{name}")) == released["tokens"][name]


@pytest.mark.slow
def test_submissions_are_marked(released, command):
    assert command("rules", "class", "--samples", 2)[0] == 0
    status = pd.read_csv("rules.csv", index_col="rule").status
    assert set(status[students(released)]) == {"ran"}
