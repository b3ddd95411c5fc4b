"""What the training of every part has to hand: the data, the folder, the device and the preset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ctgen.tasks.catalogue import Preset
from ctgen.training.corpus import Splits

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Training:
    splits: Splits
    preset: Preset
    folder: Path
    device: torch.device
    seed: int = 0
