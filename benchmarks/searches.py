"""What adaptive roll-outs save in seconds, beside what they save in model evaluations.

The amazon models, on the test prompts of `ctgen reproduce adaptive`. Only the writing is timed.
`passes` counts the cached steps that the two transformers really ran, and `computed` the tokens in them.
The searches take turns a second at a time, so that a change in the machine's own speed affects both.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.common import Record, options
from ctgen.backend import gpt2
from ctgen.experiments.adaptive import ADAPTIVE
from ctgen.experiments.setups import Setup
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.mcts.search import Search

TRIALS = (
    "amazon, even, transformer x12, ppl-mcts, 10",
    "amazon, even, transformer x12, ppl-mcts, adaptive",
)


@contextmanager
def counting() -> Iterator[Counter[str]]:
    work, step = Counter[str](), gpt2.step

    def counted(body: Any, pools: Any, tokens: Tensor, *places: Tensor) -> Tensor:
        work.update(passes=1, computed=len(tokens))
        return step(body, pools, tokens, *places)

    with mock.patch.object(gpt2, "step", counted):
        yield work


@torch.no_grad()
def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--prompts", type=int, default=600)
    parser.add_argument("--batch", type=int, help="prompts searched at once; default: as in the experiment")
    args = parser.parse_args()
    setup = Setup("amazon", device=args.device)
    searches: dict[str, tuple[Search, defaultdict[str, float]]] = {}
    record, numbers = Record(args.output, setup.lm.device), range(len(setup.questions("test", args.prompts)))
    for trial in ADAPTIVE.trials([setup], args.prompts):
        if trial.name in TRIALS and isinstance(trial.method, PPLMCTS):
            job = trial.job(setup, numbers, seed=0, batch_size=args.batch)
            search = trial.method.search(job)
            search.start(torch.arange(len(search.phase), device=search.device))
            searches[trial.name] = search, defaultdict(int)
    while searches:
        for name, (search, totals) in list(searches.items()):
            if not take_turn(search, totals):
                figures = {figure: round(value, 1) for figure, value in totals.items()}
                record.add(trial=name, prompts=len(numbers), batch=search.job.batch_size, **figures)
                del searches[name]


def take_turn(search: Search, totals: defaultdict[str, float]) -> bool:
    """Work for a second, and add that to the `totals`. Returns whether any work is left."""
    start = time.perf_counter()
    with counting() as work:
        while (finished := search.step()) is not None:
            work.update(steps=1, model_evals=sum(made.lm_evals + made.guide_evals for _, made in finished))
            if time.perf_counter() > start + 1:
                break
    for figure, value in [("seconds", time.perf_counter() - start), *work.items()]:
        totals[figure] += value
    return finished is not None


if __name__ == "__main__":
    main()
