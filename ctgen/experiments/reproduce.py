"""`ctgen reproduce`: from an experiment's name to a folder of results."""

import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import psutil
import torch
from matplotlib.figure import Figure

from ctgen.errors import CtgenError, check_choice, check_count
from ctgen.experiments import paper, processes, report, runner, studies
from ctgen.experiments.journal import Journal, check_usable, write_whole
from ctgen.experiments.plan import Plan, Tables
from ctgen.experiments.setups import Setup
from ctgen.experiments.trials import Trial
from ctgen.models.devices import pick_device
from ctgen.style import STYLE
from ctgen.tasks import PARTS

PLANS = {
    "alpha": paper.ALPHA,
    "rollout": paper.ROLLOUT,
    "table": paper.TABLE,
    "settings": studies.SETTINGS,
    "guides": studies.GUIDES,
    "rollout-english": studies.ENGLISH,
}
PROCESS_BYTES = 3e9  # about what one process needs with the small models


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

    def flags(self) -> list[str]:
        return [
            f"--{name.replace('_', '-')}={value}" for name, value in vars(self).items() if value is not None
        ]


def reproduce(
    name: str, options: Options, process_count: int | None = None, reuse: Sequence[Path] = ()
) -> Tables | None:
    """Returns the tables, or None if other processes are still at work: the last to finish writes them."""
    check_choice("experiment", name, PLANS)
    check_choice("preset", options.preset, ("small", "paper"))
    for flag, value in (
        ("samples", options.samples),
        ("batch-size", options.batch_size),
        ("processes", process_count),
    ):
        check_count(f"--{flag}", 1 if value is None else value)
    if not 0 <= options.seed < 2**31:
        raise CtgenError(f"--seed must be from 0 to 2^31 - 1, not {options.seed}")
    plan, share = PLANS[name], processes.launched()
    if reuse and share:
        raise CtgenError("--reuse needs one process; run it so until the work starts, then resume without it")
    device = pick_device(options.device or processes.own_gpu())
    sources = [options.task] if options.task else plan.tasks
    setups = {setup.name: setup for setup in (Setup(source, options.preset, device) for source in sources)}
    trials = [trial for s in setups.values() for trial in plan.trials(s, options.samples or plan.samples)]
    journal = Journal(output_of(name, options))
    check_usable(journal.folder)

    for task, setup in setups.items():
        guides = {trial.cell.guide for trial in trials if trial.cell.task == task}
        setup.provide({"lm", "guide", "oracle", "oracle-lm"} | guides & set(PARTS))
    settings = {"experiment": name, **runner.identity(trials, setups, options.seed)}
    journal.claim(settings)
    for other in reuse:
        journal.reuse(Journal(other))

    left = sum(map(len, runner.missing(trials, setups, journal).values()))
    count = process_count or _process_count(device, setups, left)
    with (
        nullcontext(share)
        if share
        else processes.helpers(count, ["reproduce", name, *options.flags()]) as own
    ):
        machine = runner.machine(device)
        runner.work(trials, setups, journal, own, options.seed, options.batch_size)
    if processes.is_helper() or any(runner.missing(trials, setups, journal).values()):
        return None
    if (
        left or not (journal.folder / "summary.csv").exists()
    ):  # a finished run keeps the record of its machine
        seconds = [round(sum(entry["seconds"] for entry in lines), 1) for lines in journal.by_process()]
        journal.record(settings=settings, machine=machine, seconds_of_each_process=seconds)
    return _finish(plan, trials, list(setups.values()), journal)


def output_of(name: str, options: Options) -> Path:
    parts = [name, options.task and Path(options.task).name, options.samples]
    return options.output or Path("results", "-".join(str(part) for part in parts if part))


def _process_count(device: torch.device, setups: dict[str, Setup], prompts: int) -> int:
    """One for each core, unless there is too little work to pay for starting them."""
    if device.type != "cpu" or prompts < 100 or not all(setup.small for setup in setups.values()):
        return 1
    return max(1, min(torch.get_num_threads(), 8, int(psutil.virtual_memory().available / PROCESS_BYTES)))


def _finish(plan: Plan, trials: Sequence[Trial], setups: Sequence[Setup], journal: Journal) -> Tables:
    print("summarising", file=sys.stderr)
    tables = report.tables_of(trials, journal, plan)
    tables |= plan.more_tables(tables, setups)
    report.write_tables(journal.folder, tables)
    with matplotlib.rc_context(STYLE):
        plan.draw(figure := Figure(), tables)
        figure.savefig(image := io.BytesIO(), format="png", dpi=110)
    write_whole(journal.folder / "figure.png", image.getvalue())
    return tables
