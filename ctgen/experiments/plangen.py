"""The trials of `ctgen reproduce plangen`: what plans, RL and guided decoding each add."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from ctgen.backend.devices import Device
from ctgen.errors import CtgenError
from ctgen.experiments.journal import Entry
from ctgen.experiments.runner import Progress, ReadyTrial
from ctgen.files import folders, paths
from ctgen.files.folders import TASK_FILE
from ctgen.files.resuming import digest, settings_of
from ctgen.plangen import guided
from ctgen.plangen.delexicalise import delexicalise
from ctgen.plangen.pipeline import PARTS, PlanGen
from ctgen.plangen.records import Plan, Record
from ctgen.plangen.sources import read_split
from ctgen.tasks.catalogue import PLANGEN_DATA

GUIDED_RECORDS = 200
BEAMS = 4
AT_ONCE = 256  # records; what a kill can lose


class Variant(NamedTuple):
    training: str  # "likelihood" or "rl"
    plan: str  # "none", "predicted", "oracle", or "shuffled" or "reversed", for three keys or more
    decoding: str = "greedy"  # or "beam", or a remedy for the greedy text

    @property
    def on_few(self) -> bool:
        """Whether it is run only on the records of guided decoding."""
        return self.decoding in guided.REMEDIES or self.plan == "reversed"

    @property
    def name(self) -> str:
        return ", ".join(self)


PLANS = ("none", "predicted", "oracle", "shuffled")
VARIANTS = [
    *(Variant(training, plan) for training in ("likelihood", "rl") for plan in PLANS),
    Variant("rl", "predicted", "beam"),
    Variant("rl", "reversed"),
    *(Variant("rl", plan, decoding) for plan in ("predicted", "shuffled") for decoding in guided.REMEDIES),
]


def reference_plans(record: Record) -> list[Plan]:
    return [delexicalise(record, reference) for reference in record.references]


class Study:
    """The records, the plans of each variant, and the texts. `task` is a training folder, or None."""

    def __init__(
        self, task: str | None, samples: int | None, seed: int, device: Device, split: str = "test"
    ) -> None:
        self.folder = paths.MODELS / "webnlg" if task in (None, "webnlg") else Path(str(task))
        self.models = {
            "likelihood": PlanGen(self.folder, rl=False, device=device),
            "rl": PlanGen(self.folder, device=device),
        }
        self.name, self.seed = folders.read_manifest(self.folder, TASK_FILE).get("data_set", ""), seed
        if self.name not in PLANGEN_DATA:
            raise CtgenError(f"{self.folder} was not trained on one of {', '.join(PLANGEN_DATA)}")
        self.split = "validation" if self.name == "totto" else split  # ToTTo's test set has no references
        everything = read_split(self.name, self.split)
        # One fixed shuffle, so that the first records are a fair sample of all.
        self.records = random.Random(0).sample(everything, len(everything))[:samples]
        self.models["rl"].check(self.records, [None] * len(self.records))
        self._written: dict[tuple[str, int, Plan | None], str] = {}
        self._predicted: dict[int, Plan] = {}

    def identity(self) -> dict[str, Any]:
        files = sorted(path for part in PARTS for path in (self.folder / part).glob("*.safetensors"))
        of_files = b"".join(hashlib.sha256(path.read_bytes()).digest() for path in files)
        return {
            "seed": self.seed,
            "records": [self.split, len(self.records), digest(self.records)],
            "models": hashlib.sha256(of_files).hexdigest()[:16],
            "methods": {name: settings_of(method) for name, method in guided.METHODS.items()},
            "trials": [variant.name for variant in VARIANTS],
        }

    @cached_property
    def long(self) -> list[int]:
        """The records with three keys or more."""
        return [i for i, record in enumerate(self.records) if len(record.slots) > 2]

    def numbers(self, variant: Variant) -> list[int]:
        if variant.on_few:
            return self.long[:GUIDED_RECORDS]
        return self.long if variant.plan == "shuffled" else list(range(len(self.records)))

    def plan(self, kind: str, number: int) -> Plan | None:
        record = self.records[number]
        everything = range(len(record.slots))
        if kind in ("shuffled", "reversed"):
            order = random.Random(f"{self.seed} {number}").sample(everything, len(everything))
            return tuple(order if kind == "shuffled" else order[::-1])
        if kind == "oracle":  # of the first reference in which F finds most; what it missed goes last
            found = max(reference_plans(record), key=len)
            missed = [place for place in everything if place not in found]
            return (*found, *missed) if PLANGEN_DATA[self.name].whole or not found else found
        return self._predicted[number] if kind == "predicted" else None

    def texts(self, variant: Variant, numbers: Sequence[int]) -> tuple[list[Plan | None], list[str]]:
        """A record that had the same plan in another variant is not written again."""
        if variant.plan == "predicted" and (new := [i for i in numbers if i not in self._predicted]):
            predicted = self.models["rl"].planner.plan([self.records[i] for i in new])
            self._predicted |= zip(new, predicted, strict=True)
        generator = self.models[variant.training].generator
        plans = [self.plan(variant.plan, i) for i in numbers]
        if variant.decoding == "beam":
            return plans, generator.write([self.records[i] for i in numbers], plans, BEAMS)
        keys = [(variant.training, i, plan) for i, plan in zip(numbers, plans, strict=True)]
        todo = [key for key in keys if key not in self._written]
        written = generator.write([self.records[i] for _, i, _ in todo], [plan for *_, plan in todo])
        self._written |= zip(todo, written, strict=True)
        texts = [self._written[key] for key in keys]
        if variant.decoding != "greedy":
            cases = [(self.records[i], plan or ()) for i, plan in zip(numbers, plans, strict=True)]
            texts = guided.mend(generator, cases, texts, variant.decoding, self.seed)
        return plans, texts

    def trials(self) -> list[ReadyTrial]:
        return [
            ReadyTrial(each.name, self.numbers(each), 1, partial(self._entries, each)) for each in VARIANTS
        ]

    def _entries(self, variant: Variant, numbers: list[int], progress: Progress) -> Iterator[Entry]:
        by_size = sorted(numbers, key=lambda i: len(self.records[i].slots))  # so a batch has little padding
        for start in range(0, len(by_size), AT_ONCE):
            group = by_size[start : start + AT_ONCE]
            for number, plan, text in zip(group, *self.texts(variant, group), strict=True):
                yield {"sample": number, "rows": [{"plan": plan, "text": text}]}
            progress(len(group))
