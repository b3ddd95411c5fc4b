"""Training the planner: the CRF's likelihood of the plans that F finds in the references."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ctgen.backend import hub, kernels
from ctgen.errors import CtgenError
from ctgen.files import folders
from ctgen.plangen import crf
from ctgen.plangen.planner import OMITTED, Planner
from ctgen.plangen.records import Plan
from ctgen.plangen.training.presets import PlanGenTraining
from ctgen.training.job import Manifest
from ctgen.training.language import save_transformer
from ctgen.training.loop import fit


def labels_of(plan: Plan, slots: int) -> list[int]:
    return [plan.index(place) + 1 if place in plan else OMITTED for place in range(slots)]


def train_planner(job: PlanGenTraining, folder: Path) -> Manifest:
    planned = [(record, job.plans(record)) for record in job.records if len(record.slots) > 1]
    examples = [(record, plans) for record, plans in planned if plans]
    if not examples:
        raise CtgenError("no reference tells two facts of its record, so there is no order to learn")
    sizes, frozen = job.sizes, job.sizes.planner_layers > 0
    positions = max(len(plan) for _, plans in examples for plan in plans)
    encoder = hub.load_encoder(sizes.encoder).requires_grad_(not frozen)
    tokenizer = hub.load_tokenizer(sizes.encoder)
    planner = Planner(encoder, tokenizer, positions, sizes.planner_layers, omits=not job.whole).to(job.device)
    if frozen:  # then each record is read once, and an epoch takes seconds
        kernels.tune(encoder.eval())
        with torch.no_grad():
            known = planner.key_states([record for record, _ in examples])

    def loss_of(batch: list[int]) -> Tensor:
        chosen = [examples[i][0] for i in batch]
        states = [known[i] for i in batch] if frozen else planner.key_states(chosen)
        emissions, lengths = planner.head(states, chosen)
        pairs = [(row, plan) for row, i in enumerate(batch) for plan in examples[i][1]]
        rows = lengths.new_tensor([row for row, _ in pairs])
        labels = [lengths.new_tensor(labels_of(plan, len(chosen[row].slots))) for row, plan in pairs]
        padded, transitions = nn.utils.rnn.pad_sequence(labels, batch_first=True), planner.head.transitions
        scores = crf.path_scores(emissions[rows], transitions, lengths[rows], padded)
        return (crf.log_normaliser(emissions, transitions, lengths)[rows] - scores).mean()

    fit(planner, loss_of, [len(record.slots) for record, _ in examples], sizes.planner, folder, job.seed)
    folders.write_tensors(folder, planner.head.state_dict())
    if not frozen:
        save_transformer(encoder, tokenizer, folder)
    return {"kind": "planner", "base": sizes.encoder if frozen else ".", "shape": planner.shape}


def score_planner(job: PlanGenTraining, folder: Path) -> Manifest:
    """A plan is right if a reference has it."""
    predicted = Planner.load(folder, job.device).plan(job.held_out)
    right = sum(plan in job.plans(record) for plan, record in zip(predicted, job.held_out, strict=True))
    return {"accuracy": round(right / len(predicted), 4), "texts": len(predicted)}
