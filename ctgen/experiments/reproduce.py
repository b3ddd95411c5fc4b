"""`ctgen reproduce`: from an experiment's name to a folder of results."""

import sys
from contextlib import nullcontext
from pathlib import Path
from pkgutil import resolve_name

import psutil
import torch

from ctgen.backend.devices import pick_device
from ctgen.backend.machine import machine
from ctgen.errors import CtgenError, check_choice, check_count, check_seed
from ctgen.experiments import EXPERIMENTS, LAST_COMMIT, REMOVED, processes, runner
from ctgen.experiments.journal import Journal
from ctgen.experiments.results import read_tables, write_tables
from ctgen.experiments.runner import Options, Prepared, Tables

PROCESS_BYTES = 3e9  # about what one process needs with the small models
ONLY_FOR = {
    "shipped_prompts": ["alpha", "rollout"],
    "protocol": ["rollout"],
    "prompts": ["detox"],
    "oracle": ["detox"],
}


def reproduce(name: str, options: Options, process_count: int | None = None) -> Tables | None:
    """Returns the tables, or None if other processes are still at work: the last to finish writes them."""
    journal = Journal(output_of(name, options))
    if journal.removed_experiment() == name:
        tables = read_tables(journal.folder)
        problem = f"{journal.folder} holds a run that ctgen can no longer repeat"
        print(f"{problem}; these are its tables, and a new run needs another --output", file=sys.stderr)
        return tables
    _check(name, options, process_count)
    journal.check_usable()
    share = processes.launched()
    device = pick_device(options.device or processes.own_gpu())
    prepare = resolve_name(f"ctgen.experiments.{EXPERIMENTS[name]}")
    experiment: Prepared = prepare(options, device)
    settings = {"experiment": name, **experiment.identity}
    journal.claim(settings)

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


def _check(name: str, options: Options, process_count: int | None) -> None:
    if name in REMOVED:
        raise CtgenError(
            f"ctgen no longer has '{name}'; see `rollout --protocol`, or use commit {LAST_COMMIT}"
        )
    check_choice("experiment", name, EXPERIMENTS)
    check_choice("preset", options.preset, ("small", "paper"))
    for option, experiments in ONLY_FOR.items():
        if getattr(options, option) and name not in experiments:
            raise CtgenError(f"--{option.replace('_', '-')} goes with {' or '.join(experiments)}")
    counts = {"--samples": options.samples, "--batch-size": options.batch_size, "--processes": process_count}
    for flag, value in counts.items():
        check_count(flag, 1 if value is None else value)
    check_seed("--seed", options.seed)


def output_of(name: str, options: Options) -> Path:
    task = options.task and Path(options.task).name
    shipped = "shipped" if options.shipped_prompts else None
    parts = [name, options.protocol, task, shipped, options.samples]
    return options.output or Path("results", "-".join(str(part) for part in parts if part))


def _process_count(device: torch.device, small: bool, prompts: int) -> int:
    """One for each core, unless there is too little work to pay for starting them."""
    if device.type != "cpu" or prompts < 100 or not small:
        return 1
    return max(1, min(torch.get_num_threads(), 8, int(psutil.virtual_memory().available / PROCESS_BYTES)))
