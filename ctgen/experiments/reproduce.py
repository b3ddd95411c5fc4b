"""`ctgen reproduce`: from an experiment's name to a folder of results."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from pkgutil import resolve_name

import psutil
import torch

from ctgen.backend.devices import pick_device
from ctgen.backend.machine import machine
from ctgen.errors import CtgenError, check_choice, check_count
from ctgen.experiments import EXPERIMENTS, processes, runner
from ctgen.experiments.journal import RUN_FILE, Journal
from ctgen.experiments.results import write_tables
from ctgen.experiments.runner import Options, Prepared, Tables

PROCESS_BYTES = 3e9  # about what one process needs with the small models


def reproduce(
    name: str, options: Options, process_count: int | None = None, reuse: Sequence[Path] = ()
) -> Tables | None:
    """Returns the tables, or None if other processes are still at work: the last to finish writes them."""
    _check(name, options, process_count)
    share, journal = processes.launched(), Journal(output_of(name, options))
    if reuse and share:
        raise CtgenError("--reuse needs one process; run it so until the work starts, then resume without it")
    journal.check_usable()
    device = pick_device(options.device or processes.own_gpu())
    prepare = resolve_name(f"ctgen.experiments.{EXPERIMENTS[_as_begun(name, journal)]}")
    experiment: Prepared = prepare(options, device)
    settings = {"experiment": name, **experiment.identity}
    journal.claim(settings, [Journal(folder) for folder in reuse])

    left = len(runner.missing(experiment.trials, journal))
    count = process_count or _process_count(device, experiment.small, left)
    sharing = nullcontext(share) if share else processes.helpers(count, ["reproduce", name, *options.flags()])
    with sharing as own_share:
        hardware = machine(device)
        runner.work(experiment.trials, journal, own_share)
    if processes.is_helper() or runner.missing(experiment.trials, journal):
        return None
    if left or not (journal.folder / "summary.csv").exists():  # else keep the machine that did the work
        seconds = [round(sum(entry["seconds"] for entry in lines), 1) for lines in journal.by_process()]
        journal.record(settings=settings, machine=hardware, seconds_of_each_process=seconds)
    print("summarising", file=sys.stderr)
    tables = experiment.tables(journal.entries())
    write_tables(journal.folder, tables, experiment.draw)
    return tables


def _as_begun(name: str, journal: Journal) -> str:
    """Release 0.1.0's `rollout` is today's `rollout-short`. A folder that it began goes on as that."""
    if name != "rollout" or not (journal.folder / RUN_FILE).is_file():
        return name
    if any("min_tokens" in method for method in journal.settings().get("methods", {}).values()):
        return name
    print(
        f"{journal.folder} has short texts; for full ones, choose another --output",
        file=sys.stderr,
    )
    return "rollout-short"


def _check(name: str, options: Options, process_count: int | None) -> None:
    check_choice("experiment", name, EXPERIMENTS)
    check_choice("preset", options.preset, ("small", "paper"))
    if name != "detox" and (options.prompts or options.oracle):
        raise CtgenError("--prompts and --oracle go with detox")
    counts = {"--samples": options.samples, "--batch-size": options.batch_size, "--processes": process_count}
    for flag, value in counts.items():
        check_count(flag, 1 if value is None else value)
    if not 0 <= options.seed < 2**31:
        raise CtgenError(f"--seed must be from 0 to 2^31 - 1, not {options.seed}")


def output_of(name: str, options: Options) -> Path:
    task = options.task and Path(options.task).name
    parts = [name, task, options.shipped_prompts and "shipped", options.samples]
    return options.output or Path("results", "-".join(str(part) for part in parts if part))


def _process_count(device: torch.device, small: bool, prompts: int) -> int:
    """One for each core, unless there is too little work to pay for starting them."""
    if device.type != "cpu" or prompts < 100 or not small:
        return 1
    return max(1, min(torch.get_num_threads(), 8, int(psutil.virtual_memory().available / PROCESS_BYTES)))
