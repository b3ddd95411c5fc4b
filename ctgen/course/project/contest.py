"""Rules as files: a student saves one, and an instructor runs a folder of them on prompts of their own.

Each rule runs in a process of its own, so that a crash or an endless loop costs only its own row. It runs
with the instructor's rights.
"""

import csv
import inspect
import json
import random
import runpy
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ctgen.course.lesson import openings
from ctgen.course.marking import as_cell
from ctgen.course.project.live import METRICS, compare, run, setup, summarise
from ctgen.course.project.practice import rollouts, stopping_steps
from ctgen.errors import CtgenError, check_count, first_line
from ctgen.experiments.adaptive import PROJECT_SAMPLES, PROJECT_TOKENS
from ctgen.files.chats import as_text
from ctgen.files.inputs import read_prompts
from ctgen.generation import Run
from ctgen.methods.mcts.stopping import StopRule, Threshold

BASELINE = "(baseline)"
ENDS = ("", "_low", "_high")
COLUMNS = [
    *("rule", "status", "samples"),
    *(f"{metric}{end}" for metric in METRICS for end in ENDS),
    *(f"{metric}_gain{end}" for metric in METRICS for end in ENDS),
]


def load_rule(path: str | Path) -> StopRule:
    """The function `stop` of a Python file."""
    if not callable(rule := runpy.run_path(str(path)).get("stop")):
        raise CtgenError(f"{Path(path).name} defines no function `stop`")
    return rule


def save_rule(rule: StopRule, path: str | Path, overwrite: bool = False) -> Path:
    """Write a function from a notebook as a file for `ctgen rules`, after checking that it works alone."""
    if (path := Path(path)).exists() and not overwrite:
        raise CtgenError(f"{path} exists; choose another name, or pass overwrite=True")
    if path.suffix != ".py" or not inspect.isfunction(rule) or not rule.__name__.isidentifier():
        raise CtgenError("save_rule takes a function made with `def`, and a file name that ends in .py")
    source = "import math\n\nimport torch\n\nimport ctgen\n\n\n" + textwrap.dedent(inspect.getsource(rule))
    source += f"\n\nstop = {rule.__name__}\n"
    with tempfile.TemporaryDirectory() as scratch:
        (draft := Path(scratch, path.name)).write_text(source, encoding="utf-8")
        try:
            stopping_steps(load_rule(draft), rollouts())
        except NameError as error:
            raise CtgenError(f"the rule needs the notebook ({error}); define that inside it") from error
    path.write_text(source, encoding="utf-8")
    return path


def draw_prompts(file: Path | None, samples: int, seed: int) -> tuple[list[str], list[str]]:
    """The seed picks the prompts, and gives the two targets in turn to those that have none.

    Without a file, they are course prompts that the stored runs do not use.
    """
    check_count("--samples", samples)
    check_count("--seed", seed, low=0)
    rows = read_prompts(file) if file else [(prompt, None) for prompt in openings()[PROJECT_SAMPLES:]]
    rows, oracle = random.Random(seed).sample(rows, min(samples, len(rows))), setup().part("oracle")
    prompts = [as_text(prompt) for prompt, _ in rows]
    targets = [target or oracle.labels[i % 2] for i, (_, target) in enumerate(rows)]
    Run(
        setup().lm, oracle, prompts, targets, None, PROJECT_TOKENS, 0, None
    )  # names a bad prompt or target now
    return prompts, targets


def _in_own_process(rule: Path | None, task: dict[str, object], seconds: int) -> pd.DataFrame | str:
    """The rule's rows, or why there are none."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "rows.json")
        command = [sys.executable, "-c", f"import {__name__} as contest; contest._serve()"]
        question = json.dumps({**task, "rule": rule and str(rule.resolve()), "answer": str(answer)})
        try:
            subprocess.run(
                command, input=question.encode(), capture_output=True, timeout=seconds, check=False
            )
        except subprocess.TimeoutExpired:
            return "timed out"
        found = json.loads(answer.read_text(encoding="utf-8")) if answer.exists() else "crashed"
    return found if isinstance(found, str) else pd.DataFrame(found)


def _serve() -> None:
    task = json.load(sys.stdin)
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(task["seed"] % 2**32)
    try:
        rule = load_rule(task["rule"]) if task["rule"] else Threshold()
        answer = run(rule, task["prompts"], task["targets"]).to_dict("list")
    except Exception as error:
        answer = f"failed: {type(error).__name__}: {first_line(error)[:200]}"
    Path(task["answer"]).write_text(json.dumps(answer), encoding="utf-8")


def run_folder(
    folder: Path, output: Path, file: Path | None, samples: int, seed: int, seconds: int, overwrite: bool
) -> Iterator[str]:
    """Writes a row for the shipped rule and one for each file, as it goes, and yields a line about each."""
    check_count("--timeout", seconds)
    if not (
        rules := [path for path in sorted(folder.rglob("*.py")) if ".ipynb_checkpoints" not in path.parts]
    ):
        raise CtgenError(f"there are no .py files in {folder}")
    if output.exists() and (
        not overwrite or any(output.samefile(path) for path in [*rules, file] if path and path.exists())
    ):
        raise CtgenError(f"{output} exists; choose another --output, or add --overwrite if it is no input")
    prompts, targets = draw_prompts(file, samples, seed)
    task = {"prompts": prompts, "targets": targets, "seed": seed}
    if isinstance(baseline := _in_own_process(None, task, seconds), str):
        raise CtgenError(f"the shipped rule {baseline}; use fewer --samples or a longer --timeout")
    with output.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.writer(stream)
        writer.writerow(COLUMNS)
        for path in (None, *rules):
            name = path.relative_to(folder).as_posix() if path else BASELINE
            if isinstance(rows := _in_own_process(path, task, seconds) if path else baseline, str):
                writer.writerow([as_cell(name), rows])
                line = f"{name}: {rows}"
            else:
                own, gains = summarise(rows), compare(rows, baseline)[["difference", "low", "high"]]
                writer.writerow(
                    [as_cell(name), "ran", *(round(x, 4) for x in [*own.values(), *gains.values.flat])]
                )
                line = (
                    f"{name}: accuracy {own['accuracy']:.3f} for {own['model_evals']:,.0f} evaluations a text"
                )
            stream.flush()
            yield line
