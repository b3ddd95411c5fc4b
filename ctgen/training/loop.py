"""The one training loop: AdamW, warm-up and linear decay, batches of similar length, exact resume."""

import random
import time
from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm.auto import tqdm

from ctgen.files.safe import drafted
from ctgen.models.texts import Texts
from ctgen.tasks.catalogue import Schedule

CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_SECONDS = 30.0


def fast_precision(device: torch.device) -> torch.autocast:
    """Products in bfloat16 where the hardware has it. Weights stay in float32."""
    if device.type == "cpu":
        features: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
        enabled = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    else:
        enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # Up to torch 2.10, a weight that was cast while RL sampled stays in the cache, and then gets no gradient.
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)


def padded_width(length: int) -> int:
    """The CPU library compiles a kernel for each shape that it meets, so keep to few shapes."""
    return -(-length // 8) * 8


def as_batch(rows: Sequence[Sequence[int]], device: torch.device) -> Texts:
    longest = max(map(len, rows))
    return Texts.from_lists(rows, device, room=padded_width(longest) - longest)


def plan_batches(lengths: Sequence[int], schedule: Schedule, seed: int) -> list[list[int]]:
    """The indices of every batch of the whole run."""
    rng = random.Random(seed)
    widths = [padded_width(length) for length in lengths]
    plan: list[list[int]] = []
    remaining = schedule.epochs
    while remaining > 0:
        chosen = rng.sample(range(len(lengths)), max(1, round(len(lengths) * min(1, remaining))))
        batches = []
        for width, same in groupby(sorted(chosen, key=widths.__getitem__), key=widths.__getitem__):
            indices, size = list(same), max(1, schedule.batch_tokens // width)
            batches += [indices[start : start + size] for start in range(0, len(indices), size)]
        rng.shuffle(batches)
        plan += batches
        remaining -= 1
    return plan


@torch.enable_grad()
def fit(
    model: nn.Module,
    loss_of: Callable[[list[int]], Tensor],
    lengths: Sequence[int],
    schedule: Schedule,
    folder: Path,
    seed: int,
) -> None:
    """Minimise `loss_of(indices)` over examples of these lengths, going on from a checkpoint in `folder`."""
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    device = next(iter(weights.values())).device
    groups = [
        {"params": [w for w in weights.values() if w.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [w for w in weights.values() if w.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    plan = plan_batches(lengths, schedule, seed)
    start = _restore(folder / CHECKPOINT, weights, optimizer)
    saved = time.monotonic()
    model.train()
    with tqdm(desc=folder.name, total=len(plan), initial=start, unit="step", mininterval=1) as bar:
        for step in range(start, len(plan)):
            torch.manual_seed(seed * 2**20 + step)  # so a resumed run draws the same dropout
            done = (step + 0.5) / len(plan)
            for group in optimizer.param_groups:
                group["lr"] = schedule.learning_rate * min(done / 0.05, (1 - done) / 0.95)
            with fast_precision(device):
                loss = loss_of(plan[step])
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(weights.values(), 1.0)
            optimizer.step()
            bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            bar.update()
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                _save(folder / CHECKPOINT, weights, optimizer, step + 1)
                saved = time.monotonic()
    model.eval()


def _save(path: Path, weights: dict[str, nn.Parameter], optimizer: torch.optim.Optimizer, step: int) -> None:
    tensors = {"step": torch.tensor(step)}
    for name, weight in weights.items():
        tensors[name] = weight.detach()
        tensors |= {f"{name}/{key}": value for key, value in optimizer.state[weight].items()}
    with drafted(path) as draft:
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, draft)


def _restore(path: Path, weights: dict[str, nn.Parameter], optimizer: torch.optim.Optimizer) -> int:
    if not path.exists():
        return 0
    tensors = load_file(path)
    step = int(tensors.pop("step"))
    for key, tensor in tensors.items():
        name, _, state = key.partition("/")
        if state:
            optimizer.state[weights[name]][state] = tensor.to(weights[name].device, copy=True)
        else:
            weights[name].data.copy_(tensor)
    return step
