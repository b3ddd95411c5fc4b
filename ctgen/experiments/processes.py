"""Sharing a run among processes: those that a launcher started, or helpers of our own.

With small models, a process for each core does more than one process with a thread for each core.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ctgen.errors import CtgenError

_HELPER = "CTGEN_HELPER"
# torchrun's names, which `accelerate launch` uses for GPUs, then those of MPI, which it uses for CPUs.
_NAMES = (("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))


@dataclass(frozen=True)
class Share:
    """Process `rank` of `count` takes the prompts whose number leaves that remainder."""

    rank: int = 0
    count: int = 1


def is_helper() -> bool:
    return bool(os.environ.get(_HELPER))


def launched() -> Share | None:
    """This process's share, if something else started it as one of several."""
    if is_helper():
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    for rank, count in _NAMES:
        if int(os.environ.get(count, 1)) > 1:
            return Share(int(os.environ[rank]), int(os.environ[count]))
    return None


def _exit_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, however the parent died
    os._exit(1)


def own_gpu() -> str | None:
    """A launcher numbers the processes of each machine."""
    local = os.environ.get("LOCAL_RANK")
    return f"cuda:{int(local) % torch.cuda.device_count()}" if local and torch.cuda.is_available() else None


@contextmanager
def helpers(count: int, arguments: Sequence[str]) -> Iterator[Share]:
    """Start `ctgen ARGUMENTS` in `count` - 1 more processes, take the first share, and wait for the rest."""
    threads = torch.get_num_threads()
    each = max(1, threads // count)
    shared = {**os.environ, _HELPER: "1", "WORLD_SIZE": str(count), "OMP_NUM_THREADS": str(each)}
    command = [sys.executable, "-m", "ctgen", *arguments]
    others = [
        subprocess.Popen(command, env={**shared, "RANK": str(rank)}, stdin=subprocess.PIPE)
        for rank in range(1, count)
    ]
    torch.set_num_threads(each)
    try:
        yield Share(0, count)
        if any([other.wait() for other in others]):  # noqa: C419 (a list, so that all are waited for)
            raise CtgenError("a helper process failed; the same command resumes, perhaps with --processes 1")
    finally:
        torch.set_num_threads(threads)
        for other in others:
            other.kill()
            other.communicate()
