"""One timed search in a process of its own, for `benchmarks.speed`. It prints its figures as JSON.

The engine needs only the public interface, so this file can time another checkout's ctgen too.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import psutil
import torch

import ctgen
from ctgen import course
from ctgen.backend.devices import keep_freed_memory

ROOT = Path(__file__).parents[1]


def models_of(kind: str) -> tuple[Any, Any]:
    if kind == "small":
        task = ctgen.load_task("amazon")
        return task.lm(), ctgen.Tempered(task.guide(), 0.25)
    return ctgen.load_lm(), ctgen.load_guide() if kind == "distilbert" else ctgen.load_guide(kind)


def leave_out(part: str) -> None:
    """Switch off one way to save time, before the models are loaded."""
    from ctgen.backend import gpt2, kernels
    from ctgen.methods.mcts.models import memory, passes

    switches: dict[str, tuple[Any, str, Any]] = {
        "guesses": (passes, "guesses", lambda *_: []),
        "waiting": (passes, "PATIENCE", 0),
        "spare slots": (memory, "free_memory", lambda _: 0),
        "GPT-2 step": (gpt2, "applies_to", lambda _: False),
        "oneDNN": (kernels, "can_pack", lambda: False),
    }
    setattr(*switches[part])


def lesson_search(lm: Any, guide: Any, method: Any, batch: int) -> Callable[..., list[list[int]]]:
    """The last version of lesson 08, one batch after another."""
    os.chdir(ROOT / "notebooks/solutions")
    with redirect_stdout(sys.stderr):
        search = course.code_from("08_batched").batched_search

    def write(prompts: list[str], targets: list[str], tokens: int) -> list[list[int]]:
        written = []
        for start in range(0, len(prompts), batch):
            own = prompts[start : start + batch], targets[start : start + batch]
            written += search(lm, guide, *own, tokens, method, cache=True, keep=True, early=True)[0]
        return written

    return write


def library_search(lm: Any, guide: Any, method: Any, batch: int) -> Callable[..., list[list[int]]]:
    def write(prompts: list[str], targets: list[str], tokens: int) -> list[list[int]]:
        results = ctgen.generate(lm, guide, prompts, targets, method, max_new_tokens=tokens, batch_size=batch)
        return [result.token_ids for result in results]

    return write


def peak_megabytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset // 10**6
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 10**6


def main(job: dict[str, Any], version: str) -> dict[str, Any]:
    keep_freed_memory()
    torch.set_num_threads(job["threads"] or torch.get_num_threads())
    if version.startswith("without "):
        leave_out(version.removeprefix("without "))
    lm, guide = models_of(job["models"])
    method = ctgen.MCTSPlus() if job["plus"] else ctgen.PPLMCTS(rollout=job["rollout"])
    if version == "plain":
        from benchmarks.plain import PlainMCTS

        method = PlainMCTS()
    write = (lesson_search if version == "lesson 08" else library_search)(lm, guide, method, job["batch"])

    file = "neutral" if job["models"] != "small" and job["prompts"] <= 40 else "openings"
    prompts = (ROOT / f"data/prompts/{file}.txt").read_text(encoding="utf-8").splitlines()[: job["prompts"]]
    targets = [guide.labels[number % 2] for number in range(len(prompts))]
    write(prompts[:1], targets[:1], 1)  # pays for first calls
    start = time.perf_counter()
    tokens = write(prompts, targets, job["tokens"])
    return {"seconds": time.perf_counter() - start, "megabytes": peak_megabytes(), "tokens": tokens}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]), sys.argv[2])))
