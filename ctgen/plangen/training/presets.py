"""What `ctgen train webnlg` has to hand: its records, and sizes for a laptop or as in the paper."""

from dataclasses import dataclass

import torch

from ctgen.plangen.delexicalise import delexicalise
from ctgen.plangen.records import Plan, Record
from ctgen.tasks.catalogue import Schedule


@dataclass(frozen=True)
class Sizes:
    encoder: str
    planner_layers: int  # on top of a frozen encoder; 0 trains the encoder instead
    planner: Schedule  # a batch holds an eighth of `batch_tokens` records
    generator: str
    style: str  # see `linearise`
    ranks: tuple[int, int]  # of the adapters for likelihood and for RL; 0 trains every weight
    no_plan: float  # the share of examples that come without their plan
    likelihood: Schedule
    shuffled: float  # the share of plans that RL shuffles
    reinforce: Schedule


PRESETS = {
    "small": Sizes(
        encoder="sentence-transformers/all-MiniLM-L6-v2",
        planner_layers=2,
        planner=Schedule(20, 2e-3, 512),
        generator="google-t5/t5-small",
        style="order",
        ranks=(16, 4),
        no_plan=0.2,
        likelihood=Schedule(1, 3e-3, 1024, 0.0),
        shuffled=0.5,
        reinforce=Schedule(0.05, 1e-3, 320, 0.0),
    ),
    "paper": Sizes(
        encoder="google-bert/bert-base-uncased",
        planner_layers=0,
        planner=Schedule(10, 3e-5, 256, 0.01),
        generator="facebook/bart-base",
        style="suffix",
        ranks=(0, 0),
        no_plan=0.2,
        likelihood=Schedule(10, 3e-5, 4096, 0.01),
        shuffled=0.0,
        reinforce=Schedule(1, 1e-5, 1024, 0.01),
    ),
}


@dataclass(frozen=True)
class PlanGenTraining:
    records: list[Record]
    held_out: list[Record]
    whole: bool  # every reference tells every slot, as in WebNLG
    sizes: Sizes
    device: torch.device
    seed: int

    def planned_references(self, record: Record) -> list[tuple[str, Plan | None]]:
        """Each reference with the plan that F finds in it, or with None where F has missed a slot."""
        needed = len(record.slots) if self.whole else 1
        found = [(text, delexicalise(record, text)) for text in record.references]
        return [(text, plan if len(plan) >= needed else None) for text, plan in found]

    def plans(self, record: Record) -> list[Plan]:
        return [plan for _, plan in self.planned_references(record) if plan]
