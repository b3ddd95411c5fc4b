"""Copies a finished run of `ctgen reproduce` into data/results, without its journal."""

import argparse
import gzip
from pathlib import Path

from ctgen.experiments.results import read_tables
from ctgen.files import paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    source = parser.parse_args().folder
    names, target = read_tables(source), paths.DATA / "results" / source.name
    target.mkdir(exist_ok=True)
    for name in ("run.json", "figure.png", *(f"{name}.csv" for name in names if name != "rows")):
        (target / name).write_bytes((source / name).read_bytes())
    (target / "rows.csv.gz").write_bytes(gzip.compress((source / "rows.csv").read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
