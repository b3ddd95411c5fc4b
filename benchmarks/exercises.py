"""How much the student writes: the exercises of each lesson, and the lines of code in their solutions."""

import argparse
from pathlib import Path

from ctgen.course.build import SOLUTION
from ctgen.files import paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="?", type=Path, default=paths.NOTEBOOKS / "source")
    for source in sorted(parser.parse_args().sources.glob("[0-9]*.py")):
        bodies = [body for _, body in SOLUTION.findall(source.read_text(encoding="utf-8"))]
        lines = sum(bool(line.strip()) for body in bodies for line in body.splitlines())
        print(f"{source.stem}: {len(bodies)} exercises, {lines} lines")


if __name__ == "__main__":
    main()
