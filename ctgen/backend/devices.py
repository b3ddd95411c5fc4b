"""Choosing a device, and setting it up for a search."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ctgen.errors import CtgenError, first_line

Device = str | torch.device | None


def pick_device(device: Device = None) -> torch.device:
    """The device asked for, or else CUDA when present. MPS is used on request only."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        if torch.device(device).type not in ("cpu", "cuda", "mps"):
            raise RuntimeError("ctgen runs on cpu, cuda, cuda:N or mps")
        return torch.zeros(1, device=device).device  # also turns "cuda" into "cuda:0"
    except (RuntimeError, AssertionError) as error:
        raise CtgenError(f"device '{device}' is not available: {first_line(error)[:120]}") from error


def precise(device: torch.device) -> torch.dtype:
    """The widest float that `device` has."""
    return torch.float32 if device.type == "mps" else torch.float64


@contextmanager
def steady_attention() -> Iterator[None]:
    """Attention without cuDNN, which plans anew for every shape. Most passes have a new one."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        yield


def keep_freed_memory() -> None:
    """Tell glibc to reuse large blocks, where it would hand each back and fault it in again page by page.

    This holds for the whole process, so the commands and lessons call it, and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL("libc.so.6").mallopt(option, 2**30)
