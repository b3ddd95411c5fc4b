"""`ctgen rules`: an instructor runs a class's submissions on prompts that no student has seen.

Each runs in a process of its own, so that a crash or an endless loop costs only its own row. It runs with
the instructor's rights.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ctgen.course.project import baseline
from ctgen.course.project.benches import Bench, bench, on_prompts, setup
from ctgen.course.project.contrasts import tables_of
from ctgen.course.project.submissions import MAIN_FILE, load_method, submissions_in
from ctgen.course.project.sweeps import sweep
from ctgen.errors import CtgenError, check_count, first_line
from ctgen.files.chats import as_text
from ctgen.files.inputs import read_prompts
from ctgen.files.tables import as_cell

BASELINE = "(baseline)"
METRICS, ENDS = ("accuracy", "oracle_probability", "model_evals"), ("", "_low", "_high")
COLUMNS = [
    *("rule", "status", "samples"),
    *(f"{metric}{end}" for metric in METRICS for end in ENDS),
    *(f"{metric}_gain{end}" for metric in METRICS for end in ENDS),
    *("seconds", "cpu_seconds", "perplexity", "self_bleu", "accuracy_reading"),
]


def draw_bench(file: Path | None, samples: int, seed: int) -> Bench:
    """The seed draws new test prompts, or picks from the file. Prompts with no target get the two in turn."""
    check_count("--samples", samples)
    check_count("--seed", seed, low=0)
    if file is None:
        return bench("test", min(samples, 900), seed)
    rows, labels = read_prompts(file), setup().part("oracle").labels
    rows = random.Random(seed).sample(rows, min(samples, len(rows)))
    targets = [target or labels[i % 2] for i, (_, target) in enumerate(rows)]
    return on_prompts([as_text(prompt) for prompt, _ in rows], targets)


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
    on, output = on_prompts(task["prompts"], task["targets"]), Path(task["answer"]).parent / "sweep"
    try:
        if task["rule"]:
            os.chdir(Path(task["rule"]).parent)  # so that it finds its weights by a relative name
        method = load_method(task["rule"]) if task["rule"] else baseline.BASELINE
        answer = sweep({"rule": method}, on, output)["rows"].to_dict("list")
    except Exception as error:
        answer = f"failed: {type(error).__name__}: {first_line(error)[:200]}"
    Path(task["answer"]).write_text(json.dumps(answer), encoding="utf-8")


def run_folder(
    folder: Path, output: Path, file: Path | None, samples: int, seed: int, seconds: int, overwrite: bool
) -> Iterator[str]:
    """Writes a row for the shipped rule and for each submission, and yields a line about each."""
    check_count("--timeout", seconds)
    if not (rules := submissions_in(folder)):
        raise CtgenError(f"there are no .py files in {folder}")
    if output.exists() and (
        not overwrite or any(output.samefile(path) for path in [*rules, file] if path and path.exists())
    ):
        raise CtgenError(f"{output} exists; choose another --output, or add --overwrite if it is no input")
    on = draw_bench(file, samples, seed)
    task = {"prompts": on.prompts, "targets": on.targets, "seed": seed}
    if isinstance(shipped := _in_own_process(None, task, seconds), str):
        raise CtgenError(f"the shipped rule {shipped}; use fewer --samples or a longer --timeout")
    with output.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.DictWriter(stream, COLUMNS, extrasaction="ignore")
        writer.writeheader()
        for path in (None, *rules):
            name = path.relative_to(folder).as_posix().removesuffix(f"/{MAIN_FILE}") if path else BASELINE
            if isinstance(rows := _in_own_process(path, task, seconds) if path else shipped, str):
                row, line = {"status": rows}, rows
            else:
                row = _figures(rows, shipped)
                line = "accuracy {accuracy:.3f} for {model_evals:,.0f} evaluations and {seconds:.3f} s a text"
                line = line.format(**row)
            writer.writerow({"rule": as_cell(name), **row})
            stream.flush()
            yield f"{name}: {line}"


def _figures(rows: pd.DataFrame, shipped: pd.DataFrame) -> dict[str, Any]:
    """A rule's own figures, and its paired gains over the shipped one."""
    tables = tables_of(pd.concat([rows, shipped.assign(method=BASELINE)]), BASELINE, [])
    row, tests = (
        tables["summary"].round(4).iloc[0].to_dict(),
        tables["comparisons"].set_index("metric").round(4),
    )
    for metric in METRICS:
        for end, column in zip(ENDS, ("difference", "low", "high"), strict=True):
            row[f"{metric}_gain{end}"] = tests[column][metric]
    return row | {"status": "ran", "accuracy_reading": tests.reading["accuracy"]}
