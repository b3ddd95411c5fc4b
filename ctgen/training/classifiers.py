"""Training neural classifiers: the small left-to-right guide, and a fine-tuned encoder such as BERT."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from ctgen.models import folders, hub
from ctgen.models.head import running_mean
from ctgen.training.corpus import Example
from ctgen.training.job import Job, Manifest
from ctgen.training.language import encode, load_for_training, save_transformer
from ctgen.training.linear import token_evidence
from ctgen.training.loop import as_batch, fit
from ctgen.training.losses import prefix_loss, states_of


def train_guide(job: Job, folder: Path) -> Manifest:
    """The task's LM, retrained to classify every prefix by its mean state.

    From one label a review, a small transformer learns the reviews by heart before it learns sentiment.
    So a preset may distil: an n-gram teacher says how much evidence each token brings, and the guide learns
    that, from hundreds of answers a review. The mean of its outputs is then the teacher's logit at a typical
    length, which makes it overconfident on short texts.
    """
    model, tokenizer = load_for_training(job.folder / "lm", job.device)
    examples, labels, device, context = job.splits.guide, job.splits.labels, job.device, job.preset.context
    head = nn.Linear(model.config.hidden_size, len(labels), device=device)
    answers = torch.tensor([labels.index(example.label) for example in examples], device=device)
    rows, unit = encode(tokenizer, examples, 4 * context if job.preset.distil else context, end=False), 1.0
    if job.preset.distil:
        evidence = token_evidence(rows, answers.tolist(), len(labels))
        unit = torch.cat(evidence).std().item()
        evidence = [piece / unit for whole in evidence for piece in whole.split(context)]
        rows = [row[start : start + context] for row in rows for start in range(0, len(row), context)]

    def loss_of(batch: list[int]) -> Tensor:
        texts = as_batch([rows[i] for i in batch], device)
        states = states_of(model, texts)
        if job.preset.distil:
            taught = torch.cat([evidence[i] for i in batch]).to(device)
            return nn.functional.mse_loss(head(states).float()[texts.mask], taught)
        return prefix_loss(head(running_mean(states)).float(), texts.lengths, answers[batch])

    both = nn.ModuleDict({"model": model, "head": head})
    fit(both, loss_of, [len(row) for row in rows], job.preset.guide, folder, job.seed)
    save_transformer(model, tokenizer, folder)
    folders.write_tensors(folder, {"weight": head.weight * unit, "bias": head.bias * unit})
    return {"kind": "head", "labels": labels}


def train_encoder(job: Job, examples: Sequence[Example], folder: Path) -> Manifest:
    """Fine-tune the preset's pretrained classifier on finished texts."""
    source, labels = str(job.preset.pretrained_classifier), job.splits.labels
    model, tokenizer = hub.load_untrained_classifier(source, labels).to(job.device), hub.load_tokenizer(source)
    texts = [example.text for example in examples]
    rows = tokenizer(texts, truncation=True, max_length=job.preset.context)["input_ids"]
    answers = torch.tensor([labels.index(example.label) for example in examples], device=job.device)
    model.config.pad_token_id = tokenizer.pad_token_id

    def loss_of(batch: list[int]) -> Tensor:
        texts = as_batch([rows[i] for i in batch], job.device)
        tokens = texts.tokens.masked_fill(~texts.mask, tokenizer.pad_token_id)
        logits = model(input_ids=tokens, attention_mask=texts.mask.long()).logits
        return nn.functional.cross_entropy(logits, answers[batch])

    fit(model, loss_of, [len(row) for row in rows], job.preset.guide, folder, job.seed)
    save_transformer(model, tokenizer, folder)
    return {"kind": "classifier", "labels": labels}
