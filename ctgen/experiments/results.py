"""The tables and the figure in a run's folder, for an experiment and for a sweep alike."""

from collections.abc import Callable
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from ctgen.errors import CtgenError
from ctgen.experiments import LAST_COMMIT
from ctgen.experiments.journal import Journal
from ctgen.experiments.runner import Tables
from ctgen.experiments.style import STYLE
from ctgen.files.safe import drafted
from ctgen.files.tables import as_cell

TEXTS = ["prompt", "text"]  # they may echo a data set, so only the journal holds them
# Columns that are read as text, even where they look like numbers.
WORDS = ["task", "targets", "guide", "method", "setting", "against_setting", "prompt_hash", "marks"]


def write_tables(folder: Path, tables: Tables, draw: Callable[[Figure, Tables], None]) -> None:
    """A CSV file for each table, and the figure as PNG and PDF."""
    for name, table in tables.items():
        if table.columns.empty:
            continue
        table = table.drop(columns=TEXTS, errors="ignore").round(5)
        table = table.map(lambda value: as_cell(value) if isinstance(value, str) else value)
        with drafted(folder / f"{name}.csv") as draft:
            table.to_csv(draft, index=False, lineterminator="\n")
    with matplotlib.rc_context(STYLE):
        figure = Figure()
        draw(figure, tables)
        for kind in ("png", "pdf"):
            with drafted(folder / f"figure.{kind}") as draft:
                figure.savefig(draft, format=kind, dpi=110)


def read_tables(folder: Path) -> Tables:
    """The tables of a finished run. The rows of the runs that ship are compressed."""
    journal = Journal(folder)
    journal.settings()  # refuses a folder that holds no run
    if not (folder / "summary.csv").is_file():
        remedy = "the same command resumes it"
        if journal.removed_experiment():
            remedy = f"ctgen no longer has its experiment, but commit {LAST_COMMIT} can finish it"
        raise CtgenError(f"the run in {folder} has not finished; {remedy}")
    tables = {}
    for path in sorted([*folder.glob("*.csv.gz"), *folder.glob("*.csv")]):
        table = pd.read_csv(path, dtype=dict.fromkeys(WORDS, str))
        tables[path.name.split(".")[0]] = table.fillna(dict.fromkeys(WORDS, ""))
    return tables
