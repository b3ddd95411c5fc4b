"""The generator's first training: the likelihood of each reference, given its record and its own plan."""

import random
from pathlib import Path
from typing import Any

from torch import Tensor

from ctgen.backend import hub, kernels
from ctgen.files import folders
from ctgen.plangen.generator import Generator
from ctgen.plangen.metrics import bleu
from ctgen.plangen.training.presets import PlanGenTraining
from ctgen.training.job import Manifest
from ctgen.training.language import save_transformer
from ctgen.training.loop import fit
from ctgen.training.lora import add_lora, lora_tensors


def trainable(job: PlanGenTraining, model: Any, tokenizer: Any, rank: int) -> Generator:
    """With a rank, only an adapter learns."""
    if rank:
        add_lora(model, rank)
    kernels.tune(model.to(job.device))
    return Generator(model, tokenizer, job.sizes.style)


def save(generator: Generator, folder: Path, base: str) -> Manifest:
    """Write the weights, and return the manifest that reads them back."""
    if adapter := lora_tensors(generator.model):
        folders.write_tensors(folder, adapter)
    else:
        save_transformer(generator.model, generator.tokenizer, folder)
        base = "."
    return {"kind": "generator", "base": base, "adapter": bool(adapter), "style": generator.style}


def train_generator(job: PlanGenTraining, folder: Path) -> Manifest:
    """A share of the plans is dropped, so that one model also serves as the baseline with none."""
    base = job.sizes.generator
    generator = trainable(job, hub.load_encoder_decoder(base), hub.load_tokenizer(base), job.sizes.ranks[0])
    rng, sources, targets = random.Random(job.seed), [], []
    for record in job.records:
        for text, plan in job.planned_references(record):
            shown = None if rng.random() < job.sizes.no_plan else plan
            sources.append(generator.source(record, shown, training=True))
            targets.append(generator.tokens(text))

    def loss_of(batch: list[int]) -> Tensor:
        wanted = [targets[i] for i in batch]
        return -generator.log_likelihood([sources[i] for i in batch], wanted).sum() / sum(map(len, wanted))

    lengths = [len(source) + len(target) for source, target in zip(sources, targets, strict=True)]
    fit(generator.model, loss_of, lengths, job.sizes.likelihood, folder, job.seed)
    return save(generator, folder, base)


def score_generator(job: PlanGenTraining, folder: Path) -> Manifest:
    """BLEU, when each record comes with the plan of a reference."""
    plans = [next(iter(job.plans(record)), None) for record in job.held_out]
    texts = Generator.load(folder, job.device).write(job.held_out, plans)
    score = bleu(texts, [record.references for record in job.held_out])
    return {"BLEU": round(score, 1), "texts": len(texts)}
