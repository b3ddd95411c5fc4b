"""`ctgen generate`, on tiny models."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctgen
from tests import tiny


@pytest.fixture
def generate(command, folders):
    models = ["--lm", folders / "lm", "--guide", folders / "guide"]
    return lambda *arguments: command(
        "generate", *models, "--max-new-tokens", 4, "--device", "cpu", *arguments
    )


def test_json_lines_are_in_input_order_and_equal_the_library(generate):
    Path("p.csv").write_text("prompt,target\na b c,BAD\nd,\ne f,good\n")
    status, out, err = generate(
        "--prompts", "p.csv", "--target", "Good", "--iterations", 6, "--batch-size", 2, "--json"
    )
    prompts, targets, method = ["a b c", "d", "e f"], ["BAD", "Good", "good"], ctgen.PPLMCTS(iterations=6)
    expected = ctgen.generate(tiny.lm(), tiny.classifier(), prompts, targets, method, max_new_tokens=4)
    assert status == 0 and "token" in err
    for line, result in zip(out.splitlines(), expected, strict=True):
        row = json.loads(line)
        assert row.pop("format") == 1 and row.pop("score") == pytest.approx(result.score)
        assert list(row) == ["prompt", "target", "text", "token_ids", "lm_evals", "guide_evals"]
        assert row == {name: getattr(result, name) for name in row}


@settings(max_examples=8)
@given(share=st.floats(0, 1))
def test_a_run_killed_at_any_byte_resumes_to_the_same_file(generate, share):
    arguments = [*tiny.PROMPTS, "--target", "good", "--method", "sample", "--output", "out.jsonl"]
    assert generate(*arguments, "--overwrite")[0] == 0
    whole = Path("out.jsonl").read_bytes()
    Path("out.jsonl").write_bytes(whole[: int(share * len(whole))])
    assert generate(*arguments)[0] == 0 and Path("out.jsonl").read_bytes() == whole


def test_other_settings_and_other_files_are_never_overwritten(generate):
    arguments = ["a", "--target", "good", "--method", "sample", "--output"]
    generate(*arguments, "out.jsonl")
    Path("notes.txt").write_text("mine")
    for name, extra, message in (
        ("out.jsonl", ["--seed", 1], "other settings (seed)"),
        ("notes.txt", [], "exists"),
    ):
        before = Path(name).read_bytes()
        status, _, err = generate(*arguments, name, *extra)
        assert status == 2 and message in err and Path(name).read_bytes() == before


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["a", "--target", "happy"], "choose from: bad, good"),
        (["a"], "no target was given"),
        (["--target", "good"], "give a prompt"),
        ([" ", "--target", "good"], "the prompt is empty"),
        (["a", "a " * 62, "--target", "good"], "prompt 2: too long for"),
        (["a " * 60, "--target", "good"], "guide: 61 tokens and 4 new ones"),
        (["a", "--method", "magic"], "choose from: ppl-mcts"),
        (["a", "--alpha", "2"], "alpha must be"),
        (["a", "--temperature", "nan"], "temperature must be"),
        (["a", "--iterations", "many"], "--iterations"),
        (["a", "--rollout", "-1"], "rollout must be"),
        (["a", "--omega", "3"], "--omega does not apply"),
        (["a", "--target", "good", "--iterations", 10**10], "GB of memory"),
        (["a", "--target", "good", "--method", "rerank", "--proposals", 10**10], "GB of memory"),
        (["a", "--target", "good", "--method", "gedi"], "class-conditional"),
        (["--prompts", "missing.txt"], "cannot read missing.txt"),
        (["a", "--output", "no/where.jsonl"], "no such folder"),
        (["a", "--lm", "./no/such/model"], "cannot load"),
        (["a", "--task", "nothing"], "unknown task"),
    ],
)
def test_bad_input_gets_one_line(generate, arguments, message):
    status, out, err = generate(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
