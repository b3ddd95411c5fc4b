"""How much memory is free, and refusing work that would not fit in it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from ctgen.errors import CtgenError

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Linux's control groups, versions 2 and 1: their folder, the file with the limit, and the line with the use.
LAYOUTS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def check_memory(needed: int, device: torch.device, what: str, remedy: str) -> None:
    if needed > (free := free_memory(device)):
        raise CtgenError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free "
            f"on {device}; {remedy}"
        )


def free_memory(device: torch.device) -> int:
    """In bytes. A process, a container or a cluster's job may be allowed less than the machine has."""
    if device.type == "cuda":
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + reusable
    rooms = [psutil.virtual_memory().available]
    if psutil.LINUX:
        rooms += [*_left_to_the_process(), *_left_to_its_groups()]
    return max(min(rooms), 0)


def _left_to_the_process() -> Iterator[int]:
    """Under `ulimit -v` and `ulimit -d`."""
    process = psutil.Process()
    used = process.memory_info()
    for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - size


def _left_to_its_groups() -> Iterator[int]:
    """A group's limit also holds for the groups inside it. Cached files can be dropped, so they are free."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in LAYOUTS:
            continue
        limit_file, use = LAYOUTS[controller]
        group = Path(name.lstrip("/"))
        for folder in (GROUPS / controller / each for each in (group, *group.parents)):
            with suppress(OSError, ValueError):  # the group is hidden, or its limit is "max"
                limit = int((folder / limit_file).read_text())
                figures = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield limit - int(figures.get(use, 0))
