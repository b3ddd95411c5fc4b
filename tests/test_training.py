"""Splits, losses, resuming, and every preset from a file to steered text."""

import csv
import gzip
import json
import random
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import ctgen
from ctgen.files import paths
from ctgen.models.texts import Texts
from ctgen.training import corpus, driver, loop, losses, presets, recipes
from ctgen.training.adapters import train_adapter
from ctgen.training.corpus import Example
from ctgen.training.job import Preset, Training
from ctgen.training.loop import Schedule
from tests import tiny

CPU = torch.device("cpu")


def reviews(count):
    """Good texts use the letters a to h, and bad ones i to p."""
    rng, letters = random.Random(0), {"bad": "ijklmnop", "good": "abcdefgh"}
    return [(" ".join(rng.choices(letters[label], k=8)), label) for label in [*letters] * (count // 2)]


def write_csv(rows):
    with open("mine.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return "mine.csv"


def texts_of(command, *arguments):
    status, out, err = command("generate", "a i", "--max-new-tokens", 4, "--json", *arguments)
    assert status == 0, err
    return json.loads(out)


@given(st.integers(40, 400), st.randoms(use_true_random=False))
def test_splits_are_disjoint_complete_and_blind_to_order_and_repeats(count, rng):
    examples = [Example(f"text {i}", "xy"[i % 2]) for i in range(count)]
    messy = examples + [Example(e.text.replace(" ", " \xa0"), e.label) for e in examples[::3]]
    messy += [Example("torn", "x"), Example("Torn", "y")]
    random.Random(rng.random()).shuffle(messy)
    splits, clean = corpus.split(corpus.deduplicate(messy)), corpus.split(corpus.deduplicate(examples))
    everything = splits.guide + splits.oracle + splits.validation + splits.test
    assert corpus.fingerprint(splits.guide) == corpus.fingerprint(clean.guide)
    assert sorted(int(e.text.split()[1]) for e in everything) == list(range(count))
    assert abs(2 * len(splits.guide) - count) <= 2


@given(st.lists(st.integers(1, 60), min_size=1, max_size=40), st.integers(1, 3))
def test_an_epoch_uses_every_example_once(lengths, epochs):
    plan = loop.plan_batches(lengths, Schedule(epochs, 0.1, 64), seed=0)
    assert sorted(i for batch in plan for i in batch) == sorted([*range(len(lengths))] * epochs)


def test_the_lm_loss_and_its_gradient_are_those_of_transformers():
    model = tiny.lm().model.requires_grad_(True)
    texts = Texts.from_lists([[3, 4, 5, 6], [7, 8]], CPU)
    ours = losses.lm_loss(model, texts)
    theirs = model(texts.tokens, labels=texts.tokens.masked_fill(~texts.mask, -100)).loss
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.lm_head.weight) for loss in (ours, theirs)))


def test_the_class_loss_by_hand():
    sums, bias = torch.tensor([[-4.0, -8.0]]), torch.tensor([0.0, 0.5])
    found = losses.cc_lm_loss(sums, torch.tensor([4]), torch.tensor([0]), torch.tensor(2.0), bias, 0.6)
    torch.testing.assert_close(found, 0.6 * 1 + 0.4 * torch.tensor(-1.5).exp().log1p())


def test_an_interrupted_run_ends_with_the_same_weights(monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    data = torch.linspace(-1, 1, 60).view(20, 3)

    def fit(folder, stop_after=None):
        torch.manual_seed(0)
        model, calls = torch.nn.Sequential(torch.nn.Dropout(0.3), torch.nn.Linear(3, 1)), []

        def loss_of(batch):
            if len(calls) == stop_after:
                raise KeyboardInterrupt
            calls.append(batch)
            return (model(data[batch]) - 1).square().mean()

        (tmp_path / folder).mkdir(exist_ok=True)
        loop.fit(model, loss_of, [8] * 20, Schedule(2, 0.1, 32), tmp_path / folder, seed=0)
        return model[1].weight.tolist(), len(calls)

    with pytest.raises(KeyboardInterrupt):
        fit("cut", stop_after=4)
    weights, steps = fit("whole")
    assert fit("cut") == (weights, steps - 4)


def test_the_small_preset_serves_every_method(command, monkeypatch):
    quick = Schedule(1, 1e-3, 256)
    small = replace(presets._SMALL["cls"], lm=quick, cc_lm=quick, class_loss=quick, guide=quick, context=32)
    monkeypatch.setitem(presets._SMALL, "cls", small)
    train = ["train", write_csv(reviews(200)), "--preset", "small", "--output", "task"]
    assert command(*train, "--part", "lm")[0] == 0
    assert "has no guide" in command("generate", "a", "--task", "task", "--target", "good")[2]
    written = Path("task/lm/model.safetensors").stat().st_mtime_ns
    assert command(*train)[:2] == (0, "task\n")
    assert Path("task/lm/model.safetensors").stat().st_mtime_ns == written
    assert "other settings (seed)" in command(*train, "--seed", 1)[2]

    Path("task").rename("moved")
    for part in ("guide", "oracle", "head"):
        assert json.loads(Path("moved", part, "ctgen.json").read_text())["held_out"]["accuracy"] > 0.9
        assert "mine.csv" in Path("moved", part, "README.md").read_text()
    assert {x.dtype for x in load_file("moved/lm/model.safetensors").values()} == {torch.float16}
    for method in ("ppl-mcts", "rerank", "fudge", "cc-lm", "gedi", "pplm"):
        arguments = ["--task", "moved", "--method", method, "--target", "bad", "--output", f"{method}.jsonl"]
        assert texts_of(command, *arguments)["token_ids"]
    assert json.loads(command("evaluate", "rerank.jsonl", "--task", "moved", "--json")[1])["accuracy"] == 1


def test_a_run_begun_by_the_first_release_resumes_with_its_own_schedules(command, monkeypatch):
    quick = Schedule(0.2, 1e-3, 256)
    with monkeypatch.context() as patch:
        patch.setitem(presets._SMALL, "cls", Preset(quick, quick, quick, ngrams=True))
        train = ["train", write_csv(reviews(80)), "--preset", "small", "--output", "task", "--part"]
        assert command(*train, "lm")[0] == 0
    manifest = json.loads(Path("task/task.json").read_text())
    del manifest["settings"]["class_loss"], manifest["settings"]["reminder"]
    Path("task/task.json").write_text(json.dumps(manifest))
    assert command(*train, "cc-lm-classloss")[0] == 0
    assert json.loads(Path("task/task.json").read_text())["settings"]["cc_lm"]["epochs"] == 0.2
    assert not Path("task/cc-lm").exists()


def test_a_file_trains_a_head_on_a_frozen_lm(command, folders):
    assert command("train", write_csv(reviews(200)), "--lm", folders / "lm")[:2] == (0, "mine-task\n")
    for target in ("good", "bad"):
        row = texts_of(command, "--task", "mine-task", "--target", target)
        assert row["target"] == target and row["guide_evals"] > 0
    head, (texts, labels) = ctgen.load_task("mine-task").guide(), zip(*reviews(300)[200:], strict=True)
    guesses = [head.labels[i] for i in head(texts).argmax(1)]
    assert sum(guess == label for guess, label in zip(guesses, labels, strict=True)) > 75  # of 100 new texts
    assert "only a head" in command("generate", "a", "--task", "mine-task", "--method", "gedi")[2]


def test_the_paper_preset_on_tiny_models_of_its_architectures(command, folders, monkeypatch):
    monkeypatch.setattr(presets, "_PAPER", replace(presets._PAPER, context=32))
    Path("data/amazon_polarity").mkdir(parents=True)
    with gzip.open("data/amazon_polarity/train.jsonl.gz", "wt") as file:
        for text, label in reviews(80):
            print(json.dumps({"title": "a", "content": text, "label": int(label == "good")}), file=file)
    monkeypatch.setenv("CTGEN_DATA_DIR", "data")
    models = ["--lm", folders / "lm", "--classifier", folders / "guide"]
    status, _, err = command("train", "amazon", "--preset", "paper", *models, "--output", "task")
    assert status == 0, err
    assert "one pretrained model" in Path("task/oracle/README.md").read_text()
    assert texts_of(command, "--task", "task", "--target", "negative")["guide_evals"] > 0


@pytest.mark.parametrize("true_false", [False, True])
def test_an_adapter_is_saved_as_it_was_trained(folders, tmp_path, true_false):
    from ctgen.files.folders import write_manifest

    examples = [Example(*row) for row in reviews(120)]
    preset = replace(presets.FROZEN, pretrained_lm=str(folders / "lm"), cc_lm=Schedule(6, 1e-2, 256))
    job = Training(corpus.Splits(["bad", "good"], examples, [], [], []), preset, tmp_path, CPU)
    torch.manual_seed(0)
    write_manifest(tmp_path, train_adapter(job, examples, tmp_path, true_false))
    assert ctgen.load_guide(tmp_path)(["i j k l m n", "h g f e d c"]).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(
    "rows, message",
    [
        ([(text, "good") for text, _ in reviews(60)], "at least two classes"),
        ([*reviews(60), ("a", "")], "the label is missing in 1 row(s), first on line 62"),
        (reviews(12), "too few rows: 12"),
        ([*reviews(60), ("a", "god")], "too few rows for the label 'god' (1)"),
    ],
)
def test_a_file_that_cannot_train_gets_one_line_and_leaves_nothing(command, rows, message):
    status, _, err = command("train", write_csv(rows))
    assert (status, err.count("\n")) == (2, 1) and message in err and not Path("mine-task").exists()


def test_a_folder_that_holds_something_else_is_left_alone(command, folders):
    status, _, err = command("train", write_csv(reviews(60)), "--lm", folders / "lm", "--output", ".")
    assert (
        status == 2
        and "not a ctgen training folder" in err
        and [p.name for p in Path().iterdir()] == ["mine.csv"]
    )


def test_the_shipped_task_serves_until_the_users_own_training_has_finished():
    own = paths.user_cache() / "amazon"
    own.mkdir(parents=True)
    for finished, expected in ((False, paths.MODELS / "amazon"), (True, own)):
        (own / "task.json").write_text(json.dumps({"format": 1, "finished": finished}))
        assert ctgen.load_task("amazon").folder == expected


def test_a_second_run_on_a_folder_is_refused_while_the_first_goes_on(command, folders, monkeypatch):
    arguments = ["train", write_csv(reviews(60)), "--lm", folders / "lm"]
    train_head, second = recipes.train_head, []

    def start_another_run(*given):
        monkeypatch.setattr(recipes, "train_head", train_head)
        second.extend(command(*arguments))
        return train_head(*given)

    monkeypatch.setattr(recipes, "train_head", start_another_run)
    assert command(*arguments)[0] == 0
    assert second == [2, "", "ctgen: another run is writing to mine-task\n"]
    assert command(*arguments)[0] == 0


def test_the_folder_of_a_killed_run_says_to_run_the_command_again(command, folders, monkeypatch):
    arguments = ["train", write_csv(reviews(60)), "--lm", folders / "lm"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(recipes, "train_head", lambda *_: sys.exit(137))
        command(*arguments)
    status, _, err = command("generate", "a", "--task", "mine-task", "--target", "good")
    assert status == 2 and "run its `ctgen train` command again" in err and "only a head" not in err
    assert command(*arguments)[0] == 0
    assert texts_of(command, "--task", "mine-task", "--target", "good")["token_ids"]


def test_a_run_killed_before_it_wrote_its_task_file_can_begin_again(command, folders):
    Path("mine-task").mkdir()
    for name in (driver.LOCK, "task.json.123.draft"):
        Path("mine-task", name).touch()
    assert command("train", write_csv(reviews(60)), "--lm", folders / "lm")[0] == 0


@pytest.mark.parametrize("checkpoint_seconds", [-1, 30])
def test_weights_that_do_not_fit_on_the_disk_are_named_and_the_run_resumes(
    command, folders, monkeypatch, checkpoint_seconds
):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", checkpoint_seconds)
    monkeypatch.setattr(presets, "_PAPER", replace(presets._PAPER, context=32))
    models = ["--lm", folders / "lm", "--classifier", folders / "guide"]
    arguments = ["train", write_csv(reviews(60)), "--preset", "paper", *models, "--part", "lm"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        status, _, err = command(*arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and str(Path("mine-task/lm")) in err.splitlines()[-1]
    assert command(*arguments)[0] == 0
