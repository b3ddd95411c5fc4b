"""Folders that a released `ctgen reproduce` wrote still open, and resume unless their experiment is gone.

The folders in `reproduce/` were written by the commits in `RUNS`, with the models and prompts that ship and
the made-up data below. For each experiment, one run was killed half way and one ran to its end. Their
figures, their lock files and the finished runs' journals were then deleted. To make one pair again, run
this file from the root of its commit's tree:

PYTHONPATH=. python PATH/TO/test_reproduce_folder.py NAME
"""

import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pytest

from ctgen import course

FOLDERS = Path(__file__).with_name("reproduce")
# Each pair's commit, its arguments, and the journal's lines before the kill.
RUNS = {
    "plangen": ("1eab805", ["plangen"], 7),
    "rollout-english": ("1eab805", ["rollout-english"], 11),
    "rollout-short": ("1eab805", ["rollout"], 3),
    "alpha": ("68e0cac", ["alpha", "--shipped-prompts", "--batch-size", "1"], 1),
    "rollout": ("68e0cac", ["rollout", "--shipped-prompts"], 9),
}
REMOVED = ["rollout-english", "rollout-short", "rollout"]
RECORDS = [
    {
        "triples": [["Kite Inn", "city", "Oslo"], ["Kite Inn", "owner", "Ada"], ["Kite Inn", "rooms", "7"]],
        "references": ["Kite Inn in Oslo has 7 rooms, and its owner is Ada."],
        "seen": True,
    },
    {"triples": [["Old Mill", "city", "Paris"]], "references": ["Old Mill is in Paris."], "seen": False},
]


def arguments(name, output):
    return ["reproduce", *RUNS[name][1], "--samples", "2", "--device", "cpu", "--output", str(output)]


def write_data(data_folder):
    (data_folder / "webnlg").mkdir(parents=True)
    (data_folder / "webnlg" / "test.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    (data_folder / "cls_fr").mkdir()
    with gzip.open(data_folder / "cls_fr" / "train.jsonl.gz", "wt") as file:
        for i in range(80):
            text = f"Le livre numéro {i} est {'bon' if i % 2 else 'mauvais'}"
            print(json.dumps({"text": text, "label": i % 2}), file=file)
    return str(data_folder)


def whole_lines(folder):
    journal = folder / "journal" / "0.jsonl"
    return journal.read_text().split("\n")[:-1] if journal.exists() else []


@pytest.mark.parametrize("name", ["alpha", pytest.param("plangen", marks=pytest.mark.hub)])
def test_a_killed_run_resumes_to_the_tables_of_a_whole_one(name, command, monkeypatch, tmp_path):
    monkeypatch.setenv("CTGEN_DATA_DIR", write_data(tmp_path / "data"))
    folder = shutil.copytree(FOLDERS / f"{name}-killed", tmp_path / "out")
    whole = course.reproduced(FOLDERS / f"{name}-finished")
    before = whole_lines(folder)
    lines = 2 if name == "alpha" else len(whole["rows"])  # one pool gives a row for every α
    assert 0 < len(before) < lines

    status, _, err = command(*arguments(name, folder))
    assert status == 0, err
    after = whole_lines(folder)
    assert after[: len(before)] == before and len(after) == lines  # so nothing ran twice
    resumed = course.reproduced(folder)
    assert resumed.keys() == whole.keys()
    for table, expected in whole.items():
        expected = expected.drop(columns=["seconds", "self_bleu_low", "self_bleu_high"], errors="ignore")
        found = resumed[table][expected.columns]
        pd.testing.assert_frame_equal(found, expected, obj=table, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_opens_and_a_killed_one_says_how_to_finish(name):
    summary, metric = course.reproduced(FOLDERS / f"{name}-finished")["summary"], "accuracy"
    if name == "plangen":
        metric = "bleu"
    assert summary[metric].between(summary[f"{metric}_low"], summary[f"{metric}_high"]).all()
    remedy = "commit 68e0cac can finish it" if name in REMOVED else "the same command resumes it"
    with pytest.raises(ValueError, match=remedy):
        course.reproduced(FOLDERS / f"{name}-killed")


@pytest.mark.parametrize("name", REMOVED)
def test_the_command_of_a_removed_experiment_shows_its_folder_and_changes_nothing(name, command):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    finished, killed = (
        shutil.copytree(FOLDERS / f"{name}-{state}", state) for state in ("finished", "killed")
    )
    before = contents()
    status, out, _ = command(*arguments(name, finished))
    shown = [float(line.split()[-1]) for line in out.splitlines()[1:]]
    assert status == 0 and shown == list(pd.read_csv("finished/summary.csv").model_evals)

    status, out, err = command(*arguments(name, killed))
    assert (status, out, err.count("\n")) == (2, "", 1) and "commit 68e0cac can finish it" in err
    assert "other settings" in command(*arguments("alpha", killed))[2]
    assert contents() == before


def make_folders(name, scratch):
    environment = {**os.environ, "CTGEN_DATA_DIR": write_data(scratch), "CTGEN_CACHE_DIR": str(scratch)}
    killed, finished = FOLDERS / f"{name}-killed", FOLDERS / f"{name}-finished"
    for folder in (killed, finished):
        shutil.rmtree(folder, ignore_errors=True)
    program = [sys.executable, "-m", "ctgen"]
    with subprocess.Popen([*program, *arguments(name, killed)], env=environment) as run:
        while run.poll() is None and len(whole_lines(killed)) < RUNS[name][2]:
            time.sleep(0.01)
        run.kill()
    subprocess.run([*program, *arguments(name, finished)], env=environment, check=True)
    shutil.rmtree(finished / "journal")
    for path in [finished / "figure.png", killed / "journal/.gitignore", killed / "journal/0.lock"]:
        path.unlink(missing_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_folders(sys.argv[1], Path(scratch))
