"""`ctgen course`, and the instructor's commands: `fetch`, `stamp`, `export`, `grade` and `rules`."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from ctgen.cli.flags import argument, flag
from ctgen.course import handout

LESSONS = Path("ctgen-lessons")
Overwrite = Annotated[bool, flag("Replace files that exist.", "--overwrite")]


def course(
    folder: Annotated[Path, argument("[DIR]", "Your copy of the lessons.")] = LESSONS,
    solutions: Annotated[bool, flag("Copy the solutions too.", "--solutions")] = False,
    models: Annotated[Path | None, flag("Install the models in this folder from `ctgen fetch`.")] = None,
    launch: Annotated[bool, flag("Open JupyterLab.")] = True,
    jupyter: Annotated[
        list[str] | None,
        flag("A flag for JupyterLab, as in --jupyter=--ip=0.0.0.0. Repeatable."),
    ] = None,
) -> None:
    """Copy the lessons to DIR and open JupyterLab. Files that are there already are never replaced."""
    if models:
        handout.install_models(models)
    copied, kept = handout.copy_lessons(folder, solutions)
    print(f"Copied {len(copied)} file(s) to {folder}.")
    for path in kept:
        print(f"Kept your {path.name}. For a fresh copy, rename it and run this again.")
    if launch:
        sys.stdout.flush()
        before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is for JupyterLab to handle
        as_root = ["--allow-root"] if os.name == "posix" and os.geteuid() == 0 else []  # as in a container
        status = subprocess.call([sys.executable, "-m", "jupyterlab", *as_root, *(jupyter or [])], cwd=folder)
        signal.signal(signal.SIGINT, before)
        raise typer.Exit(status)


def fetch(
    folder: Annotated[Path | None, argument("[DIR]", "[default: your own cache]")] = None,
) -> None:
    """Download the models that the lessons need, to work offline or to pass round."""
    print(*handout.fetch_models(folder), sep="\n")


def stamp(
    address: Annotated[str, argument("URL", "Where pip finds your copy of the course.")],
    folder: Annotated[Path, argument("[DIR]", "The lessons.")] = LESSONS,
) -> None:
    """Write the course's address into every lesson's first cell, which installs it on Colab."""
    print(f"Stamped {len(handout.stamp_lessons(folder, address))} notebook(s) in {folder}.")


def export(
    folder: Annotated[Path, argument("DIR", "Where the pages go.")],
    solutions: Annotated[bool, flag("With solutions, outputs and figures.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Write every lesson as a web page and as slides."""
    from ctgen.course.export import export_lessons

    for page in export_lessons(folder, solutions, overwrite):
        print(page)


def grade(
    folder: Annotated[Path, argument("DIR", "Submitted notebooks, in any subfolders.")],
    output: Annotated[Path, flag("The CSV of checks. Totals and feedback go beside it.")] = Path(
        "grades.csv"
    ),
    timeout: Annotated[int, flag("Seconds for each notebook.")] = 300,
    overwrite: Overwrite = False,
) -> None:
    """Run submitted notebooks and tally their passed checks. Their code runs with your rights."""
    from ctgen.course.marking import mark_folder

    for line in mark_folder(folder, output, timeout, overwrite):
        print(line, flush=True)


def rules(
    folder: Annotated[Path, argument("DIR", "The submissions: Python files, or folders.")],
    prompts: Annotated[Path | None, flag("Your own prompts. [default: the project's test prompts]")] = None,
    samples: Annotated[int, flag("The most prompts to use.")] = 200,
    seed: Annotated[int, flag("Above 0, it draws new test prompts.")] = 0,
    output: Annotated[Path, flag("The CSV of results.")] = Path("rules.csv"),
    timeout: Annotated[int, flag("Seconds for each rule.")] = 600,
    overwrite: Overwrite = False,
) -> None:
    """Run the project's rules against the shipped one. Their code runs with your rights."""
    from ctgen.course.project.contest import run_folder

    for line in run_folder(folder, output, prompts, samples, seed, timeout, overwrite):
        print(line, flush=True)
    print(f"wrote {output}")
