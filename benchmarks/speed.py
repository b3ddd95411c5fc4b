"""The search's seconds and peak memory, beside other versions of it. Exits with 1 if their tokens differ.

python -m benchmarks.speed                              the table of docs/search.md
python -m benchmarks.speed --against DIR                beside the ctgen of another checkout
python -m benchmarks.speed --jobs small-8 --rounds 3    the median of three runs of one job
"""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import Record, options
from ctgen.backend.devices import pick_device

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Job:
    models: str  # "small" for amazon's, or else the guide of distilgpt2
    prompts: int
    batch: int
    tokens: int
    versions: tuple[str, ...]  # to time beside the engine
    rollout: int | str = 0
    plus: bool = False
    threads: int | None = None


LESSON = "lesson 08"
JOBS = {
    "distilbert-1": Job("distilbert", 2, 1, 20, ("plain", LESSON, "without guesses", "without oneDNN")),
    "distilbert-8": Job("distilbert", 8, 8, 12, ("plain", LESSON, "without oneDNN")),
    "distilbert-256": Job("distilbert", 256, 256, 2, ()),
    "plus-1": Job("sentiment-distilled", 3, 1, 20, (), plus=True),
    "small-1": Job("small", 6, 1, 20, (LESSON, "without guesses")),
    "small-8": Job("small", 24, 8, 20, (LESSON, "without waiting")),
    "small-256": Job("small", 256, 256, 20, (LESSON, "without GPT-2 step")),
    "ten-8": Job("small", 16, 8, 20, (LESSON, "without spare slots", "without waiting"), rollout=10),
    "none-32": Job("small", 200, 32, 20, (), threads=1),
    "ten-32": Job("small", 200, 32, 20, (), rollout=10, threads=1),
    "adaptive-32": Job("small", 200, 32, 20, (), rollout="adaptive", threads=1),
}


def timed(job: Job, version: str, checkout: Path) -> dict[str, Any]:
    command = [sys.executable, str(ROOT / "benchmarks/job.py"), json.dumps(asdict(job)), version]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def main() -> int:
    parser = options(__doc__, device=False)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--against", type=Path, help="a checkout to time, in place of the other versions")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    if args.rounds < 1 or (args.against and not (args.against / "ctgen").is_dir()):
        parser.error("--rounds must be 1 or more, and --against a folder that holds ctgen")
    record = Record(args.output, pick_device())
    for name in args.jobs:
        job = JOBS[name]
        others = {"against": args.against} if args.against else dict.fromkeys(job.versions, ROOT)
        versions = {"engine": ROOT} | others
        rounds = []
        for _ in range(args.rounds):  # in turns, so that a change in the machine's speed touches all versions
            rounds.append({version: timed(job, version, folder) for version, folder in versions.items()})
        seconds = {version: median(runs[version]["seconds"] for runs in rounds) for version in versions}
        for version, run in rounds[0].items():
            pairs = zip(run["tokens"], rounds[0]["engine"]["tokens"], strict=True)
            record.add(
                job=name,
                version=version,
                seconds=round(seconds[version], 2),
                times_the_engine=round(seconds[version] / seconds["engine"], 2),
                megabytes=max(runs[version]["megabytes"] for runs in rounds),
                other_texts=sum(ours != theirs for ours, theirs in pairs),
            )
    return int(any(row["other_texts"] for row in record.rows))


if __name__ == "__main__":
    sys.exit(main())
