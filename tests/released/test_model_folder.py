"""Folders that the release's `ctgen train` wrote still open, and resume. `model_folders.py` made them."""

import json
import shutil
from pathlib import Path

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests import tiny
from tests.released.model_folders import COMMANDS, KILLED_IN, scores, train


@pytest.fixture
def released(monkeypatch):
    """Unpacks the folders and their inputs, and gives the scores that the release got from them."""
    shutil.unpack_archive(Path(__file__).with_name("model_folders.zip"))
    monkeypatch.setenv("CTGEN_DATA_DIR", ".")
    return json.loads(Path("scores.json").read_text())


def steps_of(*arguments):
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        assert train(*arguments) == 0
    return len(steps)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_finished_folder_gives_the_same_scores_and_is_not_trained_again(released, name):
    assert steps_of(name, name, *released[name]) == 0
    for part, expected in released[name].items():
        assert scores(name, part) == pytest.approx(expected, abs=1e-3), part


@pytest.mark.parametrize("name, part", KILLED_IN.items())
def test_a_killed_run_goes_on_from_its_checkpoint_to_the_same_model(released, name, part):
    shutil.copytree(f"{name}-killed", "afresh", ignore=shutil.ignore_patterns("checkpoint.*"))
    assert steps_of(name, f"{name}-killed", part) == steps_of(name, "afresh", part) - 3
    assert scores(f"{name}-killed", part) == pytest.approx(released[name][part], rel=1e-3)
    assert not list(Path(f"{name}-killed").rglob("checkpoint*"))


def test_a_head_that_is_trained_now_is_refused_once_its_lm_has_changed(released):
    assert train("head", "new") == 0
    assert scores("new", "head") == pytest.approx(released["head"]["head"], abs=0.05)
    tiny.change_one_weight("cache/hub/tiny--gpt2")
    with pytest.raises(ValueError, match="weights of tiny/gpt2 have changed"):
        scores("new", "head")
