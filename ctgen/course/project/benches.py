"""What a method is measured on: an LM, a guide, a judge and some prompts. The project's own are here too."""

import copy
import json
from collections.abc import Collection, Sequence
from functools import cache
from itertools import product
from typing import Any

from ctgen.errors import CtgenError, check_choice, check_count, check_seed
from ctgen.experiments.guides import guide_named
from ctgen.experiments.setups import Question, Setup
from ctgen.files import paths
from ctgen.files.resuming import digest
from ctgen.generation import Run
from ctgen.loading import load_guide
from ctgen.models.guide import Guide
from ctgen.models.lm import LanguageModel
from ctgen.models.transformer import TransformerLM

SIZES = {"practice": 900, "tuning": 300, "test": 900}
TOKENS, BATCH_SIZE = 15, 300


class Bench(Setup):
    """`guide` and `judge` are guides, or functions. Without `targets`, the judge's labels are given in turn.

    `judge_lm` gives the perplexities. By default it is `lm` itself, which flatters its own texts.
    """

    name = source = "bench"
    small = False

    def __init__(
        self,
        lm: LanguageModel,
        guide: Any,
        judge: Any,
        prompts: Sequence[str],
        targets: Sequence[str] | None = None,
        *,
        tokens: int = TOKENS,
        judge_lm: TransformerLM | None = None,
        batch_size: int | None = None,
    ) -> None:
        if isinstance(prompts, str) or not len(prompts) or not all(isinstance(p, str) for p in prompts):
            raise CtgenError("a bench needs a list of prompts, each a plain text")
        reader = judge_lm or lm
        if not isinstance(reader, TransformerLM):
            raise CtgenError("perplexities need a model from load_lm; pass one as judge_lm")
        self.lm, self.oracle_lm = lm, reader  # type: ignore[assignment]
        self.prompts, self.tokens, self.batch_size = list(prompts), tokens, batch_size
        self._parts = {"guide": load_guide(guide), "oracle": load_guide(judge)}
        self.judge.check_prompt(self.prompts[0], 0)  # a function's first answer settles its labels
        in_turn = [self.judge.labels[i % len(self.judge.labels)] for i in range(len(prompts))]
        self.targets = in_turn if targets is None else list(targets)
        for model in self._parts.values():  # this names a bad prompt, target or length now
            Run(lm, model, self.prompts, self.targets, None, tokens, 0, batch_size)

    @property
    def guide(self) -> Guide:
        return self._parts["guide"]

    @property
    def judge(self) -> Guide:
        return self._parts["oracle"]

    def with_guide(self, guide: Any) -> "Bench":
        other = copy.copy(self)
        other._parts = self._parts | {"guide": load_guide(guide)}
        return other

    def provide(self, parts: Collection[str]) -> None:
        """Every part is loaded already."""

    def questions(self, split: str, count: int) -> list[Question]:
        pairs = zip(self.prompts, self.targets, strict=True)
        return [Question(prompt, target, target) for prompt, target in pairs][:count]


@cache
def setup() -> Setup:
    """The small models for English reviews."""
    return Setup("amazon")


def on_prompts(prompts: Sequence[str], targets: Sequence[str] | None = None) -> Bench:
    """The project's models, on any prompts."""
    task = setup()
    guide, judge = guide_named(task, "transformer"), task.part("oracle")
    return Bench(task.lm, guide, judge, prompts, targets, judge_lm=task.oracle_lm, batch_size=BATCH_SIZE)


def prompts_of(name: str, seed: int = 0) -> list[str]:
    """Every prompt about the products of one bench, in an order that depends only on `seed`."""
    parts = json.loads((paths.DATA / "prompts" / "project.json").read_text(encoding="utf-8"))
    choices = product(parts["starts"], parts["products"][name], parts["ends"])
    prompts = [start.format(thing) + end for start, thing, end in choices]
    return sorted(prompts, key=lambda prompt: digest([int(seed), prompt]))


def bench(name: str, samples: int | None = None, seed: int = 0) -> Bench:
    """The first `samples` prompts of "practice", "tuning" or "test". Another seed draws another test."""
    check_choice("bench", name, SIZES)
    check_seed("seed", seed)
    if seed and name != "test":
        raise CtgenError("only the test bench can be drawn from a seed")
    samples = SIZES[name] if samples is None else samples
    check_count("samples", samples)
    if samples > SIZES[name]:
        raise CtgenError(f"the {name} bench has {SIZES[name]} prompts, and not {samples}")
    return on_prompts(prompts_of(name, seed)[:samples])
