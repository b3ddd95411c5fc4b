"""Running any experiment's trials into a journal. A prompt that the journal has is never run again."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from pandas import DataFrame
from tqdm.auto import tqdm

from ctgen.experiments.journal import Entries, Entry, Journal
from ctgen.experiments.processes import Share

Tables = dict[str, DataFrame]  # "rows", "summary", "comparisons" and any others, by name
Progress = Callable[[int], object]


@dataclass(frozen=True)
class Options:
    """The flags of the command."""

    task: str | None = None
    samples: int | None = None
    output: Path | None = None
    preset: str = "small"
    seed: int = 0
    batch_size: int | None = None
    device: str | None = None
    shipped_prompts: bool = False
    prompts: Path | None = None
    oracle: str | None = None
    protocol: str | None = None

    def flags(self) -> list[str]:
        """The same options, as the command line of another process."""
        flags = []
        for name, value in vars(self).items():
            flag = "--" + name.replace("_", "-")
            if value is True:
                flags.append(flag)
            elif value is not None and value is not False:
                flags.append(f"{flag}={value}")
        return flags


@dataclass(frozen=True)
class ReadyTrial:
    """A trial with its models and prompts at hand. It is all that the runner knows of one."""

    name: str
    numbers: Sequence[int]  # of its prompts
    effort: int  # what `entries` reports as progress for one prompt
    entries: Callable[[list[int], Progress], Iterator[Entry]]  # does these prompts, in any order


@dataclass(frozen=True)
class Prepared:
    """An experiment whose models and data have been checked."""

    trials: list[ReadyTrial]
    identity: dict[str, Any]  # everything that the rows depend on
    small: bool  # several copies of its models fit in memory
    tables: Callable[[Entries], Tables]
    draw: Callable[[Figure, Tables], None]


def missing(trials: Sequence[ReadyTrial], journal: Journal) -> list[tuple[ReadyTrial, int]]:
    """Each trial and prompt number that is still to do."""
    done = journal.entries()
    return [(trial, i) for trial in trials for i in trial.numbers if (trial.name, i) not in done]


def work(trials: Sequence[ReadyTrial], journal: Journal, share: Share) -> None:
    """Do this process's share of what is missing."""
    with journal.writer(share.rank) as append:
        mine = [(trial, i) for trial, i in missing(trials, journal) if i % share.count == share.rank]
        total = sum(trial.effort for trial, _ in mine)
        style = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, about {remaining} left"
        quiet = share.rank > 0 or not total
        with tqdm(total=total, bar_format=style, smoothing=0, mininterval=1, disable=quiet) as bar:
            for trial, pairs in groupby(mine, key=lambda pair: pair[0]):
                bar.set_description_str(trial.name)
                clock = time.perf_counter()
                for entry in trial.entries([i for _, i in pairs], bar.update):
                    seconds = time.perf_counter() - clock
                    append({"trial": trial.name, **entry, "seconds": seconds})
                    clock += seconds
