"""PlanGen from end to end: a record, its plan, and its text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ctgen.backend.devices import Device, pick_device
from ctgen.errors import CtgenError, check_choice
from ctgen.files import folders, limits, paths
from ctgen.methods.base import Method
from ctgen.plangen.generator import Generator
from ctgen.plangen.guided import REMEDIES, mend
from ctgen.plangen.metrics import follows
from ctgen.plangen.planner import Planner
from ctgen.plangen.reading import as_record
from ctgen.plangen.records import Plan, Record

PARTS = ("planner", "generator", "generator-rl")
Order = str | Sequence[str] | None


@dataclass(frozen=True)
class Description:
    plan: list[str]  # keys
    text: str
    follows_plan: bool  # the text has the plan's values in full and in order, as far as F can tell


class PlanGen:
    """The models in a folder from `ctgen train webnlg` or `totto`, or else those that ship with ctgen.

    Each loads on first use. `rl=False` takes the generator as it was before reinforcement learning.
    With more than one of `beams`, texts come from beam search, which is slower and a little better.
    """

    def __init__(
        self, folder: str | Path | None = None, *, rl: bool = True, beams: int = 1, device: Device = None
    ) -> None:
        limits.check_beams(beams)
        self.beams = beams
        self.folder, self.device = Path(folder or paths.MODELS / "webnlg"), pick_device(device)
        self.generator_part = "generator-rl" if rl else "generator"
        for part in ("planner", self.generator_part):
            if not (self.folder / part / folders.MANIFEST).is_file():
                raise CtgenError(
                    f"{self.folder} has no {part}; `ctgen train webnlg` makes a folder that does"
                )

    @cached_property
    def planner(self) -> Planner:
        return Planner.load(self.folder / "planner", self.device)

    @cached_property
    def generator(self) -> Generator:
        return Generator.load(self.folder / self.generator_part, self.device)

    def describe(self, record: Any, plan: Order = None, method: str | Method | None = None) -> Description:
        """`record` is a dict of fields or a list of triples. `plan` lists its keys, or is predicted.

        `method` mends a text that leaves the plan: "rerank", "ppl-mcts", "split", "all" for each of those
        in turn, or a method's settings.
        """
        record = as_record(record)
        return self.describe_all([record], [None if plan is None else record.plan_of(plan)], method)[0]

    def check(self, records: Sequence[Record], plans: Sequence[Plan | None]) -> None:
        """Raise a `CtgenError` now if a record is too long, and not after those before it."""
        for number, (record, plan) in enumerate(zip(records, plans, strict=True), 1):
            generator, planner = self.generator, None if plan else self.planner
            try:
                record.check_size()
                generator.source(record, plan or tuple(range(len(record.slots))))
                if planner:
                    planner.tokens(record)
            except CtgenError as error:
                raise CtgenError(f"record {number}: {error}; split it") from None

    def describe_all(
        self,
        records: Sequence[Record],
        plans: Sequence[Plan | None] | None = None,
        method: str | Method | None = None,
    ) -> list[Description]:
        """Many records at once. Here a plan is a tuple of places, as from `Record.plan_of`."""
        if method is not None and not isinstance(method, Method):
            check_choice("method", method, REMEDIES)
        for record in records:
            record.check_size()
        given = list(plans or [None] * len(records))
        unplanned = [record for record, plan in zip(records, given, strict=True) if plan is None]
        predicted = iter(self.planner.plan(unplanned) if unplanned else ())
        chosen = [next(predicted) if plan is None else plan for plan in given]
        texts = self.generator.write(records, chosen, self.beams)
        if method is not None:
            texts = mend(self.generator, list(zip(records, chosen, strict=True)), texts, method)
        return [
            Description(record.names(plan), text, follows(record, plan, text))
            for record, plan, text in zip(records, chosen, texts, strict=True)
        ]


@lru_cache(maxsize=1)
def _shipped() -> PlanGen:
    return PlanGen()


def describe(record: Any, plan: Order = None, method: str | Method | None = None) -> Description:
    """`PlanGen().describe`, with the models kept from call to call."""
    return _shipped().describe(record, plan, method)
