"""Training language models: plain ones, and class-conditional ones with or without the class loss."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn

from ctgen.backend import hub, kernels
from ctgen.files.safe import naming
from ctgen.guides.conditional import code_texts
from ctgen.training.corpus import Example
from ctgen.training.job import Manifest, Training
from ctgen.training.loop import Schedule, as_batch, fit
from ctgen.training.losses import cc_lm_loss, lm_loss, log_likelihood, reminder_loss, states_of

END = "<|endoftext|>"
CLASS_LOSS_LM_WEIGHT = 0.6


def small_lm(texts: Sequence[str], context: int) -> tuple[Any, Any]:
    """An untrained GPT-2 of 2.2M parameters, and a byte-level tokenizer learned from `texts`."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=4096, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(texts, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=END)
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=context,
        n_embd=192,
        n_layer=3,
        n_head=3,
        activation_function="gelu_pytorch_tanh",
        attn_pdrop=0.0,  # drawing dropout masks is slow on a CPU, and these runs are short
        resid_pdrop=0.0,
        embd_pdrop=0.1,
        bos_token_id=0,
        eos_token_id=0,
    )
    return transformers.GPT2LMHeadModel(config), tokenizer


def for_training(model: Any, device: torch.device) -> Any:
    kernels.fuse_gelu(model)
    if device.type == "cpu":
        model.set_attn_implementation("eager")  # on a CPU, the fused kernel's backward pass is slower
    return model.to(device)


def load_for_training(source: str | Path, device: torch.device) -> tuple[Any, Any]:
    return for_training(hub.load_causal_lm(str(source)), device), hub.load_tokenizer(str(source))


def save_transformer(model: Any, tokenizer: Any, folder: Path) -> None:
    with hub.quiet(), naming(folder):
        model.half().save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def encode(tokenizer: Any, examples: Sequence[Example], limit: int, end: bool = True) -> list[list[int]]:
    """At most `limit` tokens of each text. Only a text that fits whole gets the end token."""
    rows = tokenizer([example.text for example in examples], verbose=False)["input_ids"]
    ending = [tokenizer.eos_token_id] if end else []
    return [(row + ending)[:limit] for row in rows]


def train_lm(job: Training, examples: Sequence[Example], folder: Path) -> Manifest:
    if job.preset.pretrained_lm:
        model, tokenizer = load_for_training(job.preset.pretrained_lm, job.device)
    else:
        model, tokenizer = small_lm([example.text for example in examples], job.preset.context)
        for_training(model, job.device)
    rows = encode(tokenizer, examples, job.preset.context)

    def loss_of(batch: list[int]) -> Tensor:
        return lm_loss(model, as_batch([rows[i] for i in batch], job.device))

    fit(model, loss_of, [len(row) for row in rows], job.preset.lm, folder, job.seed)
    save_transformer(model, tokenizer, folder)
    return {"kind": "lm"}


class ClassConditioning(nn.Module):
    """A language model with the two learned terms of the class loss: the scale a and the bias b."""

    def __init__(
        self, model: Any, tokenizer: Any, labels: Sequence[str], true_false: bool, reminder: bool = False
    ) -> None:
        super().__init__()
        self.model, self.labels, self.true_false, self.reminder = model, list(labels), true_false, reminder
        contests = [code_texts(labels, label, true_false) for label in range(len(labels))]
        self.codes = [[tokenizer.encode(text) for text in texts] for texts, _ in contests]
        self.code_length = max(len(code) for codes in self.codes for code in codes)
        self.scale = nn.Parameter(torch.ones((), device=model.device))
        self.bias = nn.Parameter(torch.zeros(len(self.codes[0]), device=model.device))

    def loss(self, rows: Sequence[list[int]], labels: Sequence[int], lm_weight: float) -> Tensor:
        codes, own = [self.codes[label] for label in labels], list(labels)
        if self.true_false:  # half of the texts are asked about a wrong topic, and are then "false"
            rng, n = random.Random(torch.initial_seed()), len(self.labels)
            own = [rng.randrange(2) for _ in labels]
            codes = [self.codes[(c + o * rng.randrange(1, n)) % n] for c, o in zip(labels, own, strict=True)]
        read = [code for rivals in codes for code in range(len(rivals))]
        if lm_weight == 1:  # the rival codes play no part
            read = own
            codes, own = [[rivals[o]] for rivals, o in zip(codes, own, strict=True)], [0] * len(own)
        device = self.scale.device
        coded = [code + row for rivals, row in zip(codes, rows, strict=True) for code in rivals]
        texts = as_batch(coded, device)
        starts = torch.tensor([len(code) for rivals in codes for code in rivals], device=device)
        states = states_of(self.model, texts)
        sums = log_likelihood(self.model, texts, starts, states).view(len(rows), -1)
        tokens = torch.tensor([len(row) for row in rows], device=device)
        bias = self.bias[: sums.shape[1]]
        loss = cc_lm_loss(sums, tokens, torch.tensor(own, device=device), self.scale, bias, lm_weight)
        if self.reminder:
            after_code = texts.mask & (texts.positions >= starts[:, None] - 1)
            loss = loss + reminder_loss(states, after_code, torch.tensor(read, device=device), len(self.bias))
        return loss

    def learn(
        self,
        rows: Sequence[list[int]],
        examples: Sequence[Example],
        lm_weight: float,
        schedule: Schedule,
        folder: Path,
        seed: int,
    ) -> Manifest:
        labels = [self.labels.index(example.label) for example in examples]

        def loss_of(batch: list[int]) -> Tensor:
            return self.loss([rows[i] for i in batch], [labels[i] for i in batch], lm_weight)

        fit(self, loss_of, [self.code_length + len(row) for row in rows], schedule, folder, seed)
        learned = {"scale": self.scale.item(), "bias": self.bias.tolist(), "lm_weight": lm_weight}
        return {"kind": "cc-lm", "labels": self.labels, "true_false": self.true_false, **learned}


def train_cc_lm(job: Training, folder: Path, lm_weight: float) -> Manifest:
    """Starts from the task's LM, which gives it that LM's vocabulary, as GeDi requires."""
    goes_on = job.preset.class_loss if lm_weight < 1 else None
    model, tokenizer = load_for_training(job.folder / ("cc-lm" if goes_on else "lm"), job.device)
    conditioning = ClassConditioning(model, tokenizer, job.splits.labels, False, job.preset.reminder)
    rows = encode(tokenizer, job.splits.guide, job.preset.context - conditioning.code_length)
    schedule = goes_on or job.preset.cc_lm
    manifest = conditioning.learn(rows, job.splits.guide, lm_weight, schedule, folder, job.seed)
    save_transformer(model, tokenizer, folder)
    return {**manifest, "adapter": False}
