"""What the benchmarks share: prompts, a timer, and the record of a run."""

import argparse
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import ctgen
from ctgen import course
from ctgen.backend.devices import keep_freed_memory
from ctgen.backend.machine import machine
from ctgen.methods.base import Method
from ctgen.models.guide import Guide
from ctgen.models.lm import LanguageModel
from ctgen.result import Result

LABELS = ("negative", "positive")


def options(description: str | None, device: bool = True) -> argparse.ArgumentParser:
    keep_freed_memory()
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if device:
        parser.add_argument("--device", help="default: cuda if present")
    parser.add_argument("--output", type=Path, help="also write the rows here, as JSON")
    return parser


def neutral_prompts(count: int, validation: bool = False) -> tuple[list[str], list[str]]:
    """Prompts, and targets that alternate. After the file's last prompt it starts again, targets swapped."""
    lines = course.neutral_prompts(validation)
    targets = [LABELS[(i + i // len(lines)) % 2] for i in range(count)]
    return [lines[i % len(lines)] for i in range(count)], targets


@dataclass(frozen=True)
class Timed:
    results: list[Result]
    seconds: float

    @property
    def tokens(self) -> list[list[int]]:
        return [result.token_ids for result in self.results]

    def figures(self) -> dict[str, Any]:
        return {
            "seconds": round(self.seconds, 2),
            "ms_per_token": round(1000 * self.seconds / sum(map(len, self.tokens)), 1),
            "lm_evals": sum(result.lm_evals for result in self.results),
            "guide_evals": sum(result.guide_evals for result in self.results),
        }


def timed(
    lm: LanguageModel,
    guide: Guide | None,
    method: Method,
    prompts: int,
    tokens: int,
    batch: int,
    warm_up: bool = True,
) -> Timed:
    """One run, after a tiny one that pays for first calls. Reading the results waits for a GPU."""
    texts, targets = neutral_prompts(prompts)
    if warm_up:
        brief = ctgen.PPLMCTS(iterations=3) if hasattr(method, "c_puct") else method
        ctgen.generate(lm, guide, texts[:2], targets[:2], brief, max_new_tokens=1)
    start = time.perf_counter()
    results = ctgen.generate(lm, guide, texts, targets, method, max_new_tokens=tokens, batch_size=batch)
    return Timed(results, time.perf_counter() - start)


class Record:
    """Prints each row as it comes, and keeps `path` up to date."""

    def __init__(self, path: Path | None, device: torch.device) -> None:
        self.path, self.machine = path, machine(device)
        self.rows: list[dict[str, Any]] = []

    def add(self, **row: Any) -> None:
        print(json.dumps({name: value for name, value in row.items() if name != "texts"}), flush=True)
        self.rows.append(row)
        if self.path:
            text = json.dumps({"format": 1, "machine": self.machine, "rows": self.rows}, indent=1)
            self.path.write_text(text + "\n", encoding="utf-8")
