"""What the training of every part has to hand: the data, the folder, the device and the preset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ctgen.training.corpus import Splits
from ctgen.training.loop import Schedule

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Preset:
    lm: Schedule  # the LM and the oracle LM
    cc_lm: Schedule
    guide: Schedule
    context: int = 256  # tokens
    ngrams: bool = False  # the guide adds a table of token n-grams to its transformer
    pretrained_lm: str | None = None  # None: a small GPT-2 with its own tokenizer, from scratch
    pretrained_classifier: str | None = None  # None: a left-to-right guide and an n-gram oracle
    rows_per_split: int = 18_000  # taken from the hub
    reminder: bool = False  # CC-LMs also learn by `losses.reminder_loss`
    class_loss: Schedule | None = None  # goes on from the plain CC-LM. None: from the LM, by `cc_lm`


@dataclass(frozen=True)
class Job:
    splits: Splits
    preset: Preset
    folder: Path
    device: torch.device
    seed: int = 0
