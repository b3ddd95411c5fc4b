"""`ctgen reproduce` on a made-up data set: its tables, resuming, sharing the work, and bad input."""

import gzip
import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import ctgen
from ctgen import course
from ctgen.errors import CtgenError
from ctgen.evaluation.report import per_text
from ctgen.experiments import EXPERIMENTS, adaptive, paper, published, rollouts, runner, studies
from ctgen.experiments.guides import guide_named
from ctgen.experiments.journal import Journal
from ctgen.experiments.results import read_tables
from ctgen.experiments.setups import Setup, prompt_hash
from ctgen.experiments.summaries import KEYS
from ctgen.experiments.trials import Cell
from ctgen.files import paths
from ctgen.files.fingerprints import fingerprint
from ctgen.files.resuming import settings_of
from ctgen.tasks.catalogue import TASK_SPECS, Schedule
from ctgen.training import presets
from tests.test_training import reviews

QUICK = Schedule(1, 1e-3, 256)
SMALL = replace(presets._SMALL["emotion"], lm=QUICK, cc_lm=QUICK, class_loss=QUICK, guide=QUICK, context=48)
ROOT = str(Path(ctgen.__file__).parent.parent)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("experiments")
    (root / "emotion").mkdir()
    with gzip.open(root / "emotion" / "train.jsonl.gz", "wt") as file:
        for text, label in reviews(400):
            print(json.dumps({"text": text, "label": {"good": "joy", "bad": "anger"}[label]}), file=file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(presets._SMALL, "emotion", SMALL)
        patch.setenv("CTGEN_DATA_DIR", str(root))
        patch.setenv("CTGEN_CACHE_DIR", str(root / "cache"))
        Setup("emotion").provide(["cc-lm"])  # as the first `ctgen reproduce` would
    return root


@pytest.fixture
def task(trained, monkeypatch):
    monkeypatch.setenv("CTGEN_DATA_DIR", str(trained))
    monkeypatch.setitem(presets._SMALL, "emotion", SMALL)
    return trained / "cache" / "emotion"


@pytest.fixture
def short(monkeypatch):
    monkeypatch.setitem(TASK_SPECS, "emotion", replace(TASK_SPECS["emotion"], new_tokens=3))


def run(command, *arguments, output="out"):
    status, _, err = command("reproduce", *arguments, "--output", output)
    assert status == 0, err
    assert Path(output, "figure.png").read_bytes().startswith(b"\x89PNG")
    return read_tables(Path(output))


def experiment_named(name):
    return resolve_name(f"ctgen.experiments.{EXPERIMENTS[name]}").__self__


def lines_in(folder):
    """Whole lines only: a kill may cut the last one short."""
    paths = sorted(Path(folder, "journal").glob("*.jsonl"))
    return [line for path in paths for line in path.read_text().split("\n")[:-1]]


def test_the_table_has_every_method_and_its_summary_follows_from_its_rows(command, task, short):
    tables = run(command, "table", "--task", task, "--samples", 4)
    summary, rows = tables["summary"], tables["rows"]
    theirs = set(published.table().query("task == 'emotion'").method)
    for _, cells in summary.groupby("targets"):
        assert sorted(cells.name) == sorted([*theirs, "Unguided"])
    assert list(tables["ranks"].methods) == [15, 15]
    check_tables_follow_from_rows(tables, paper.TABLE)
    assert "text" not in rows and "prompt" not in rows

    setup = Setup(str(task))
    questions, method = setup.questions("test", 4), ctgen.Rerank(chooser="sampling")
    assert [len(setup.lm.encode(q.prompt)) for q in questions] == [4] * 4
    prompts, targets = [q.prompt for q in questions], ["anger", "joy"] * 2
    results = ctgen.generate(
        setup.lm, setup.part("guide"), prompts, targets, method, max_new_tokens=3, seed=range(4)
    )
    direct = ctgen.evaluate(results, setup.part("oracle"), setup.oracle_lm)
    cell = summary.query("targets == 'even' and setting == 'nucleus sampling'").iloc[0]
    for name in ("accuracy", "oracle_probability", "perplexity", "self_bleu", "model_evals"):
        assert cell[name] == pytest.approx(direct[name], rel=1e-3, abs=1e-4)


ELSEWHERE = ("table", "alpha", "plangen", "detox", "rollout-distilgpt2")  # these have tests of their own


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name not in ELSEWHERE])
def test_an_experiments_rows_are_what_generate_writes_and_its_tables_follow(
    name, command, task, short, monkeypatch
):
    monkeypatch.setattr(studies, "ENGLISH_TOKENS", 2)
    monkeypatch.setattr(adaptive, "PROJECT_TOKENS", 2)
    setup = Setup("amazon" if name in ("rollout-english", "frontier") else str(task))
    tables = run(command, name, "--task", setup.source, "--samples", 2)
    trials, cells = experiment_named(name).all_trials([setup], 2), dict(list(tables["rows"].groupby(KEYS)))
    assert list(map(Cell._make, tables["summary"][KEYS].values)) == [trial.cell for trial in trials]

    for trial in (trials[0], trials[-1]):
        questions, rows = setup.questions(trial.split, 2), cells[trial.cell]
        prompts, targets = [q.prompt for q in questions], [getattr(q, trial.cell.targets) for q in questions]
        arguments = (setup.lm, guide_named(setup, trial.cell.guide), prompts, targets, trial.method)
        lengths = {"max_new_tokens": trial.tokens, "min_new_tokens": trial.min_tokens}
        results = ctgen.generate(*arguments, **lengths, seed=range(2))
        direct = per_text([vars(result) for result in results], setup.part("oracle"), setup.oracle_lm)
        assert list(rows.target) == targets
        for metric, values in direct.items():
            assert list(rows[metric]) == pytest.approx(values, abs=2e-3, nan_ok=True), metric
    check_tables_follow_from_rows(tables, experiment_named(name))


def check_tables_follow_from_rows(tables, experiment):
    """Each mean of the summary, and each difference from a baseline. The rows are rounded."""
    metrics = ["accuracy", "oracle_probability", "self_bleu", "model_evals"]
    by_cell = tables["rows"].groupby(KEYS, sort=False)
    means = by_cell[metrics].mean()
    assert means.values == pytest.approx(tables["summary"][metrics].values, abs=1e-3)

    expected = {
        (cell, other): means.oracle_probability.at[cell] - means.oracle_probability.at[other]
        for cell in map(Cell._make, means.index)
        for other in experiment.against(cell)
    }
    found = {}
    for row in tables.get("comparisons", pd.DataFrame()).itertuples():
        if row.metric == "oracle_probability":
            cell = Cell(row.task, row.targets, row.guide, row.method, row.setting)
            other = Cell(row.task, row.targets, row.against_guide, row.against_method, row.against_setting)
            found[cell, other] = row.difference
    assert found == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, task_name, file, cells",
    [
        ("alpha", "amazon", "openings", 14),
        pytest.param("rollout", "cls", "openings_cls", 6, marks=pytest.mark.hub),
    ],
)
def test_both_curves_can_be_drawn_with_no_data_set(name, task_name, file, cells, command, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError("offline")

    monkeypatch.setattr("datasets.load_dataset", offline)
    monkeypatch.setitem(TASK_SPECS, task_name, replace(TASK_SPECS[task_name], new_tokens=2))
    status, _, err = command("reproduce", name)
    assert status == 2 and "--shipped-prompts" in err and err.count("\n") == 1 and not os.listdir()

    status, _, err = command("reproduce", name, "--shipped-prompts", "--samples", 2)
    assert status == 0 and "these prompts ship with ctgen" in err, err
    tables = read_tables(Path(f"results/{name}-shipped-2"))
    assert tables["summary"][["split", "targets"]].values.tolist() == [[file, "even"]] * cells
    prompts = (paths.DATA / "prompts" / f"{file}.txt").read_text(encoding="utf-8").splitlines()
    assert len(set(prompts)) >= experiment_named(name).samples
    assert list(tables["rows"].prompt_hash) == [prompt_hash(prompt) for prompt in prompts[:2]] * cells
    check_tables_follow_from_rows(tables, experiment_named(name))
    experiment_named(name).draw(figure := Figure(), tables)
    assert figure.axes[0].get_title().endswith("2 prompts that ship with ctgen")


@pytest.mark.hub
def test_the_curve_on_distilgpt2_has_texts_of_full_length(command, monkeypatch):
    monkeypatch.setattr(rollouts, "READABLE_TOKENS", 2)
    tables = run(command, "rollout-distilgpt2", "--samples", 2)
    assert list(tables["summary"].setting) == ["", "0", "3", "10"] and set(tables["rows"].tokens) == {2}
    check_tables_follow_from_rows(tables, rollouts.READABLE)
    assert "its own models" in command("reproduce", "rollout-distilgpt2", "--task", "cls")[2]


def test_a_rollout_folder_of_short_texts_goes_on_as_it_began(command, task, short):
    arguments = ["--task", task, "--samples", 2]
    before = run(command, "rollout-short", *arguments)["rows"]
    record = Path("out", "run.json")
    record.write_text(record.read_text().replace('"rollout-short"', '"rollout"'))  # its name in release 0.1.0
    Path("out/journal/0.jsonl").write_text("\n".join(lines_in("out")[:5]) + "\n")
    pd.testing.assert_frame_equal(run(command, "rollout", *arguments)["rows"], before)


def test_a_helper_process_gets_the_same_options():
    assert runner.Options(shipped_prompts=True).flags() == ["--preset=small", "--seed=0", "--shipped-prompts"]
    assert runner.Options(batch_size=1).flags() == ["--preset=small", "--seed=0", "--batch-size=1"]


def test_the_paper_preset_uses_its_encoder_as_it_is(command, task, short, folders, monkeypatch):
    tiny_models = {"paper_lm": str(folders / "lm"), "paper_classifier": str(folders / "guide")}
    monkeypatch.setitem(TASK_SPECS, "emotion", replace(TASK_SPECS["emotion"], **tiny_models))
    monkeypatch.setattr(presets, "_PAPER", replace(SMALL, ngrams=False))
    summary = run(command, "rollout", "--task", "emotion", "--preset", "paper", "--samples", 2)["summary"]
    assert set(summary.query("method == 'ppl-mcts'").guide) == {"guide"}
    assert (
        "leave out --preset paper"
        in command("reproduce", "guides", "--task", "emotion", "--preset", "paper")[2]
    )


def test_the_tables_settings_are_those_chosen_on_validation_prompts():
    for row in read_tables(paths.DATA / "results" / "settings")["chosen"].itertuples():
        method = paper.steering_methods(Setup(row.task))[row.method, row.guide]
        assert all(
            getattr(method, k) == float(v) for k, v in (pair.split("=") for pair in row.setting.split())
        )


@pytest.mark.slow
def test_a_killed_run_of_two_processes_resumes_to_the_rows_of_one(command, task):
    arguments = ["alpha", "--task", task, "--samples", 12, "--batch-size", 1]
    whole = run(command, *arguments, "--processes", 1, output="whole")["rows"]

    started = [
        sys.executable,
        "-m",
        "ctgen",
        "reproduce",
        *map(str, arguments),
        "--output=out",
        "--processes=2",
    ]
    with subprocess.Popen(started, env={**os.environ, "PYTHONPATH": ROOT}) as parent:
        while parent.poll() is None and not lines_in("out"):
            time.sleep(0.01)
        helpers = psutil.Process(parent.pid).children()
        parent.send_signal(getattr(signal, "SIGKILL", signal.SIGTERM))
    psutil.wait_procs(helpers, timeout=20)
    assert helpers and all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in helpers)
    before = lines_in("out")
    assert 0 < len(before) < 12
    with open("out/journal/0.jsonl", "a") as file:
        file.write('{"trial": "cut sh')

    pd.testing.assert_frame_equal(run(command, *arguments, "--processes", 2)["rows"], whole)
    assert len(lines_in("out")) == 12 and set(before) <= set(lines_in("out"))
    assert "other settings (seed)" in command("reproduce", *arguments, "--output", "out", "--seed", 1)[2]


@pytest.mark.slow
def test_accelerate_shares_the_prompts_among_its_processes(command, task):
    arguments = ["alpha", "--task", str(task), "--samples", "4"]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    started = [*launch, "--main_process_port=0", "-m", "ctgen", "reproduce", *arguments, "--output=two"]
    subprocess.run(started, env={**os.environ, "PYTHONPATH": ROOT}, check=True, timeout=200)
    assert [[e["sample"] for e in lines] for lines in Journal(Path("two")).by_process()] == [[0, 2], [1, 3]]
    pd.testing.assert_frame_equal(read_tables(Path("two"))["rows"], run(command, *arguments)["rows"])


def test_reuse_takes_identical_trials_only(command, task, short):
    arguments = ["alpha", "--task", task, "--samples", 2]
    run(command, *arguments, output="first")
    run(command, *arguments, "--reuse", "first", "--reuse", "first")
    assert lines_in("out") == lines_in("first")  # the timings too, so nothing ran again
    assert "shares no trial" in command("reproduce", *arguments, "--seed", 1, "--reuse", "first")[2]
    assert paper.ALPHA.trials(Setup("amazon"), 9)[0] in paper.TABLE.trials(Setup("amazon"), 9)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["tabel"], "alpha"),
        (["alpha", "--samples", 0], "--samples"),
        (["alpha", "--task", "imdb"], "unknown task"),
        (["alpha", "--preset", "head"], "small"),
        (["alpha", "--seed", -1], "--seed"),
        (["alpha", "--output", "."], "holds no run"),
        (["alpha", "--output", "notes.txt"], "holds no run"),
        (["alpha", "--task", "cls"], "cls_fr"),
        (["table", "--shipped-prompts"], "alpha or rollout"),
        (["plangen", "--shipped-prompts"], "alpha or rollout"),
        (["frontier", "--samples", 1, "--reuse", paths.DATA / "results" / "plangen"], "plangen"),
    ],
)
def test_bad_input_gets_one_line_and_touches_nothing(arguments, message, command, task):
    Path("notes.txt").write_text("mine")
    status, _, err = command("reproduce", *arguments)
    assert status == 2 and message in err and err.count("\n") == 1
    assert os.listdir() == ["notes.txt"] and Path("notes.txt").read_text() == "mine"


@given(st.lists(st.text(max_size=5), min_size=1, max_size=4), st.integers(0, 300))
def test_a_journal_cut_anywhere_keeps_its_whole_lines(tmp_path_factory, texts, cut):
    journal = Journal(tmp_path_factory.mktemp("journal"))
    journal.claim({})
    entries = [{"trial": "t", "sample": i, "rows": [text]} for i, text in enumerate(texts)]
    with journal.writer(0) as append:
        list(map(append, entries))
    path = journal.lines / "0.jsonl"
    path.write_bytes(kept := path.read_bytes()[:cut])
    assert len(journal.entries()) == kept.count(b"\n")
    with journal.writer(0) as append:
        list(map(append, entries[len(journal.entries()) :]))
    assert journal.by_process() == [entries]


def test_a_journal_refuses_a_second_writer_and_names_a_damaged_line(tmp_path):
    journal = Journal(tmp_path / "run")
    journal.claim({})
    with journal.writer(0), pytest.raises(CtgenError, match="another run"), journal.writer(0):
        pass
    (journal.lines / "0.jsonl").write_text("{}\n")
    with pytest.raises(CtgenError, match="line 1 is damaged"):
        journal.entries()


# Settings that a method gained after a run was stored, with the values that keep that run's results.
RULES = {"value": None, "enough": None}
ADDED_SINCE = {
    "PPLMCTS": {"ask_every": None, **RULES},
    "MCTSPlus": {"omega": ctgen.MCTSPlus.omega, **RULES},
    "GeDiMCTS": RULES,
}
STORED = sorted(path.parent.name for path in (paths.DATA / "results").glob("*/run.json"))
STORED = [
    name for name in STORED if not name.startswith("project")
]  # those are sweeps, tested with the course


def made_by(name):
    """The folder `rollout` keeps the name that released programs read it by."""
    return (
        "rollout-short"
        if name == "rollout"
        else Journal(paths.DATA / "results" / name).settings()["experiment"]
    )


def test_every_experiment_has_a_stored_run():
    assert set(map(made_by, STORED)) == set(EXPERIMENTS)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.hub] * ("gpt2" in name))
        for name in STORED
        if name not in ("plangen", "detox")
    ],
)
def test_a_stored_run_holds_no_text_and_was_made_by_todays_settings(name):
    tables, stored = course.reproduced(name), Journal(paths.DATA / "results" / name).settings()
    assert set(tables["rows"].select_dtypes(exclude="number")) == {*KEYS, "prompt_hash", "target"}
    experiment = experiment_named(made_by(name))
    check_tables_follow_from_rows(tables, experiment)

    setups = [experiment.setup(task, "small", "cpu") for task in tables["summary"].task.unique()]
    trials = experiment.all_trials(setups, int(tables["summary"].samples.max()))
    assert [trial.name for trial in trials] == stored["trials"]
    shown = [cell for trial in trials for cell in trial.cells if experiment.shows(cell)]
    assert list(map(Cell._make, tables["summary"][KEYS].values)) == shown
    for trial in trials:
        today = {**settings_of(trial.method), "split": trial.split, "tokens": trial.tokens}
        today |= {"min_tokens": trial.min_tokens} if trial.min_tokens else {}
        assert ADDED_SINCE.get(today["method"], {}) | stored["methods"][trial.name] == today, trial.name
        assert stored["prompts"][trial.name][0] == trial.samples, trial.name


def test_stored_runs_used_the_shipped_weights_of_every_model_that_ships():
    shipped = {}
    for manifest in paths.MODELS.glob("*/*/ctgen.json"):
        task, part = manifest.parts[-3:-1]
        if task in TASK_SPECS:
            load = ctgen.load_lm if part.endswith("lm") else ctgen.load_guide
            shipped[f"{task} {part}"] = fingerprint(load(manifest.parent, device="cpu"))
    finished_text = ctgen.load_guide(paths.MODELS / "cls-finished-text", device="cpu")
    shipped["cls finished-text"] = fingerprint(finished_text)
    seen = set()
    for name in set(STORED) - {"plangen"}:
        for model, mark in Journal(paths.DATA / "results" / name).settings()["models"].items():
            model = re.sub(r"calibrated.*", "guide", model)  # a sharpened guide adds "/temperature"
            assert model not in shipped or shipped[model].matches(mark.split("/")[0]), f"{name}: {model}"
            seen.add(model)
    assert seen >= shipped.keys() and len(shipped) >= 9


@pytest.mark.parametrize("name", ["rollout-english", "frontier"])
def test_a_stored_run_that_needs_no_data_had_the_models_and_prompts_that_ship(name):
    stored = Journal(paths.DATA / "results" / name).settings()
    today = experiment_named(name).prepare(runner.Options(), torch.device("cpu")).identity
    assert today["prompts"] == stored["prompts"] and today["models"].keys() == stored["models"].keys()
    assert all(mark.matches(stored["models"][model]) for model, mark in today["models"].items())
