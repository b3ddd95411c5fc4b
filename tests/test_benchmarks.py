"""The baseline is the same search as the engine, and the GPU benchmark runs wherever it is first tried."""

import json
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ctgen
from benchmarks import gpu
from benchmarks.plain import PlainMCTS
from ctgen.methods import METHODS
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


SMALL_MODELS = {"vocab_size": 300, "hidden_size": 24, "num_hidden_layers": 1}
SMALL_RUN = ["--batches", "1", "3", "--tokens", "2", "--iterations", "4"]


@pytest.fixture
def benchmark(monkeypatch):
    """Runs a small `python -m benchmarks.gpu`, and gives its exit status and rows."""
    monkeypatch.setattr(gpu, "SIZES", SMALL_MODELS)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["", *SMALL_RUN, *arguments])
        return gpu.main(), json.loads(Path("gpu.json").read_text())["rows"]

    return run


def test_the_gpu_benchmark_compares_every_method_and_times_both_searches(cuda, benchmark):
    status, rows = benchmark()
    methods, races = ([row for row in rows if key in row] for key in ("method", "batch"))
    assert status == 0 and {row["method"] for row in methods} >= set(METHODS)
    assert [(row["batch"], row["dtype"], row["tokens"]) for row in races] == [
        (batch, dtype, 2) for batch in (1, 3) for dtype in ("float32", "bfloat16")
    ]
    assert all(row["same_texts"] == row["batch"] for row in races if row["dtype"] == "float32")


def test_other_tokens_fail_the_benchmark_and_a_full_memory_costs_one_row(cuda, benchmark, monkeypatch):
    def race(lm, guide, batch, *sizes):
        if batch == 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return {}

    monkeypatch.setattr(gpu, "tokens_of_each_method", lambda device, _: {"odd": [[1], [device.type]]})
    monkeypatch.setattr(gpu, "race", race)
    status, rows = benchmark()
    assert (status, rows[0]) == (1, {"method": "odd", "texts": 2, "same_as_cpu": 1})
    assert [row.get("skipped") for row in rows[1:]] == [None, None, *["CUDA out of memory"] * 2]


@pytest.mark.parametrize("seconds, tokens", [(1000, 16), (110, 8), (25, 1), (5, 1)])
def test_a_race_is_as_long_as_its_time_allows(seconds, tokens, monkeypatch):
    clock = [0]

    def race(lm, guide, batch, tokens, iterations):
        clock[0] += 10 * tokens
        return tokens

    monkeypatch.setattr(gpu, "race", race)
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    assert gpu.longest_race(None, None, 900, 16, 50, until=seconds) == tokens


def test_the_benchmark_stops_when_its_time_is_up(benchmark, monkeypatch):
    monkeypatch.setattr(gpu, "tokens_of_each_method", lambda *_: [time.sleep(0.01) for _ in range(3000)])
    status, [row] = benchmark("--device", "cpu", "--seconds", "0.2")
    assert status == 1 and "--seconds" in row["stopped"]


ALSO_NEEDED = ["psutil", "lazy-loader", "xxhash"]


def installed_with(name):
    """`name`, and every distribution that pip installs for it."""
    needs = map(Requirement, metadata.requires(name) or [])
    names = [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return {canonicalize_name(name)}.union(*map(installed_with, names))


@pytest.mark.slow
def test_the_benchmark_runs_on_a_cpu_without_our_other_dependencies_or_a_network(monkeypatch):
    kept = {"ctgen-course"}.union(*map(installed_with, ["torch", "transformers", *ALSO_NEEDED]))
    hidden = [
        module
        for module, owners in metadata.packages_distributions().items()
        if kept.isdisjoint(map(canonicalize_name, owners)) and module not in ("benchmarks", "tests")
    ]
    program = f"""
import sys
sys.modules.update(dict.fromkeys(set({hidden}) - sys.stdlib_module_names))  # importing these now fails
from benchmarks import gpu
gpu.SIZES = {SMALL_MODELS}
sys.exit(gpu.main())
"""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", "empty")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    subprocess.run([sys.executable, "-c", program, *SMALL_RUN, "--device", "cpu"], check=True)
    assert {"peft", "datasets"} <= set(hidden)
    assert json.loads(Path("gpu.json").read_text())["rows"][-1]["speed_up"] > 0
