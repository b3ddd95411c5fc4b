"""From a spreadsheet of 2,000 labelled rows to steered text, through the two commands that a user runs.

The rows are taken from AG News, so this needs that data set.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openpyxl

from benchmarks.common import Record, options
from ctgen.backend.devices import pick_device
from ctgen.files.folders import read_manifest
from ctgen.tasks.catalogue import TEXT_DATA
from ctgen.training.corpus import deduplicate
from ctgen.training.sources import read_source

ROWS = 2000


def main() -> None:
    args = options(__doc__).parse_args()
    device = pick_device(args.device)
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    for example in deduplicate(read_source("ag_news", ROWS))[:ROWS]:
        book.active.append([example.text, example.label])
    with tempfile.TemporaryDirectory() as folder:

        def ctgen(*arguments: str) -> tuple[str, int]:
            command, start = [sys.executable, "-m", "ctgen", *arguments, "--device", str(device)], time.time()
            done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
            return done.stdout, round(time.time() - start)

        book.save(Path(folder, "news.xlsx"))
        lines = [f"The report says that,{label}" for label in TEXT_DATA["ag_news"].labels]
        Path(folder, "prompts.csv").write_text("\n".join(["prompt,target", *lines]), encoding="utf-8")
        _, training = ctgen("train", "news.xlsx")
        texts, generating = ctgen("generate", "--prompts", "prompts.csv", "--task", "news-task")
        score = read_manifest(Path(folder, "news-task", "head"))["held_out"]
    Record(args.output, device).add(
        train_seconds=training, generate_seconds=generating, **score, written=texts
    )


if __name__ == "__main__":
    main()
