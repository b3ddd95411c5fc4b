"""The link to the other lessons: following the plan is the guide, and any method steers the generator."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from ctgen.generation import generate
from ctgen.methods.base import Method
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.rerank import Rerank
from ctgen.models.blackbox import BlackBoxLM
from ctgen.models.guide import Guide, Scorer
from ctgen.models.lm import Reader
from ctgen.models.texts import Texts
from ctgen.plangen.alphabet import Alphabet
from ctgen.plangen.delexicalise import keeps_values
from ctgen.plangen.generator import Generator
from ctgen.plangen.metrics import follows, plan_bleu, told
from ctgen.plangen.records import Plan, Record
from ctgen.plangen.service import Service

Case = tuple[Record, Plan]
METHODS: dict[str, Method] = {
    "rerank": Rerank(proposer="beam", proposals=8, chooser="first-true"),
    "ppl-mcts": PPLMCTS(iterations=30, children=5, repetition_penalty=1.0),  # names must be able to recur
}
IN_TURN = (*METHODS, "split")  # splitting comes last, since it reads worst
REMEDIES = (*IN_TURN, "all")
RECORDS = 32  # at once; the service keeps the keys and values of all their prefixes
PARTIAL = 0.2  # the most that a text with a fault can score
ASTRAY = 0.02  # the score of an unfinished text that has left the plan


def adherence(record: Record, plan: Plan, text: str) -> float:
    """1 if the text follows the plan and keeps every value. Otherwise a little, for coming near."""
    if follows(record, plan, text):
        return 1.0
    kept = fmean(keeps_values(record, (place,), text) for place in plan)
    return PARTIAL * kept * plan_bleu(plan, told(record, plan, text))


def on_course(record: Record, plan: Plan, text: str) -> bool:
    """An unfinished text has told a beginning of the plan. Its latest value may still be half written."""
    found = told(record, plan, text)
    return found == plan[: len(found)] and keeps_values(record, found[:-1], text)


class Adherence(Guide):
    """The guide. A text starts with the service's prompt, which says whose record and plan it is."""

    name, labels = "plan adherence", ("follows",)

    def __init__(self, cases: Sequence[Case], alphabet: Alphabet) -> None:
        self.cases, self.alphabet = cases, alphabet

    def score(self, prompted: str, finished: bool) -> float:
        number, _, written = prompted.partition(":")
        record, plan = self.cases[int(number)]
        text = self.alphabet.restore(written, record)
        if finished:
            return adherence(record, plan, text)
        return 1.0 if on_course(record, plan, text) else ASTRAY

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        return torch.tensor([[self.score(text, finished=True)] for text in texts]).log()

    def open(self, reader: Reader) -> Scorer:
        def of_tokens(texts: Texts) -> Tensor:  # decoding would hide the end token
            lm = reader.lm
            scores = [[self.score(lm.decode(row), row[-1] in lm.end_tokens)] for row in texts.tolist()]
            return torch.tensor(scores, device=reader.lm.device).log()

        return of_tokens


def steer(generator: Generator, cases: Sequence[Case], method: Method, seed: int = 0) -> list[str]:
    """One text for each case, by `method`."""
    texts = []
    for start in range(0, len(cases), RECORDS):
        group = cases[start : start + RECORDS]
        service = Service(generator, [generator.source(*case) for case in group])
        lm, guide = BlackBoxLM(service, generator.tokenizer), Adherence(group, generator.alphabet)
        options: dict[str, Any] = {"max_new_tokens": max(service.room), "seed": seed, "batch_size": RECORDS}
        results = generate(lm, guide, service.prompts, None, method, **options)
        for result, (record, _) in zip(results, group, strict=True):
            texts.append(generator.text(result.token_ids, record))
    return texts


def split(generator: Generator, cases: Sequence[Case]) -> list[str]:
    """Tell each half of a plan by itself, and halve again where that fails. A single fact is re-ranked."""
    single, halves = [], []
    for record, plan in cases:
        if len(plan) == 1:
            single.append((record, plan))
        else:
            cut = (len(plan) + 1) // 2
            halves += [(record, plan[:cut]), (record, plan[cut:])]
    first_tries = generator.write([record for record, _ in halves], [plan for _, plan in halves])
    parts = iter(mend(generator, halves, first_tries, "split"))
    reranked = iter(steer(generator, single, METHODS["rerank"]))
    return [next(reranked) if len(plan) == 1 else f"{next(parts)} {next(parts)}" for _, plan in cases]


def mend(
    generator: Generator, cases: Sequence[Case], texts: Sequence[str], remedy: Method | str, seed: int = 0
) -> list[str]:
    """Try `remedy` only where a text has a fault, and keep that text unless the new one scores higher."""
    mended = list(texts)
    if remedy == "all":
        for each in IN_TURN:
            mended = mend(generator, cases, mended, each, seed)
        return mended
    if places := [i for i, text in enumerate(texts) if not follows(*cases[i], text)]:
        faulty = [cases[i] for i in places]
        if remedy == "split":
            found = split(generator, faulty)
        else:
            found = steer(generator, faulty, METHODS[remedy] if isinstance(remedy, str) else remedy, seed)
        for i, text in zip(places, found, strict=True):
            if adherence(*cases[i], text) > adherence(*cases[i], texts[i]):
                mended[i] = text
    return mended
