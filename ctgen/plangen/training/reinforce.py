"""The generator's second training: REINFORCE, for texts that resemble the reference and follow the plan."""

import random
from pathlib import Path

import sacrebleu
import torch
from torch import Tensor

from ctgen.errors import CtgenError
from ctgen.plangen.generator import pretrained_with_adapters
from ctgen.plangen.metrics import plan_bleu, told
from ctgen.plangen.records import Plan, Record
from ctgen.plangen.training.likelihood import save, trainable
from ctgen.plangen.training.presets import PlanGenTraining
from ctgen.training.job import Manifest
from ctgen.training.loop import fit

SAMPLES = 4  # of each example


def reward(record: Record, plan: Plan, reference: str, text: str) -> float:
    """BLEU(reference, text) + BLEU(plan, F(text)), from 0 to 2."""
    return sacrebleu.sentence_bleu(text, [reference]).score / 100 + plan_bleu(plan, told(record, plan, text))


def advantages(rewards: Tensor) -> Tensor:
    """[B, samples]. A sample's baseline is the mean reward of the example's other samples."""
    return rewards - (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)


def reinforce(job: PlanGenTraining, folder: Path) -> Manifest:
    """The loss is the likelihood's plus REINFORCE's.

    A share of the plans is shuffled, if the preset says so. No reference follows those, so they have no
    likelihood term: they are how a model learns orders that people seldom use.
    """
    model, tokenizer = pretrained_with_adapters(folder.parent / "generator")
    generator = trainable(job, model, tokenizer, job.sizes.ranks[1])
    rng, examples, unshuffled = random.Random(job.seed), [], []
    for record in job.records:
        for text, plan in job.planned_references(record):
            if plan and len(plan) > 1:
                order = tuple(rng.sample(plan, len(plan))) if rng.random() < job.sizes.shuffled else plan
                examples.append((record, order, text))
                unshuffled.append(order == plan)
    if not examples:
        raise CtgenError("no reference tells two facts of its record, so there is no order to learn")
    sources = [generator.source(record, plan, training=True) for record, plan, _ in examples]

    def loss_of(batch: list[int]) -> Tensor:
        owners = [i for i in batch for _ in range(SAMPLES)]
        samples = generator.continue_all([sources[i] for i in owners], sample=True)
        rewards = []
        for i, sample in zip(owners, samples, strict=True):
            record, plan, reference = examples[i]
            rewards.append(reward(record, plan, reference, generator.text(sample, record)))
        weights = advantages(torch.tensor(rewards).view(-1, SAMPLES)).flatten().tolist()
        natural = [i for i in batch if unshuffled[i]]
        targets = samples + [generator.tokens(examples[i][2]) for i in natural]
        weights += [SAMPLES / len(target) for target in targets[len(samples) :]]
        log_likelihood = generator.log_likelihood([sources[i] for i in owners + natural], targets)
        return -(log_likelihood.new_tensor(weights) * log_likelihood).sum() / len(samples)

    fit(generator.model, loss_of, list(map(len, sources)), job.sizes.reinforce, folder, job.seed)
    return save(generator, folder, "../generator")
