"""How good a description is: against the references, against the data, and against its plan."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean
from typing import Any

import sacrebleu

from ctgen.evaluation.diversity import ngrams, words_of
from ctgen.plangen.delexicalise import delexicalise, keeps_values
from ctgen.plangen.records import Plan, Record, plain

Tokens = Sequence[str]
BLEU_COUNTS = [f"{kind}_{n}" for kind in ("matches", "ngrams") for n in "1234"]
BLEU_COUNTS += ["length", "reference_length"]
_BLEU = sacrebleu.BLEU(force=True)
TINY = 1e-5  # stands for a zero in PARENT's geometric means, as in its authors' code


def bleu_counts(text: str, references: Sequence[str]) -> list[int]:
    """One text's share of corpus BLEU, in the order of `BLEU_COUNTS`. Sums of these can be resampled."""
    score = _BLEU.corpus_score([text], [[reference] for reference in references])
    return [*score.counts, *score.totals, score.sys_len, score.ref_len]


def bleu_of(counts: Sequence[int]) -> float:
    numbers = [int(count) for count in counts]
    return _BLEU.compute_bleu(numbers[:4], numbers[4:8], numbers[8], numbers[9], _BLEU.smooth_method).score


def bleu(texts: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """sacrebleu's corpus BLEU with its defaults (cased, 13a), from 0 to 100."""
    return bleu_of([sum(column) for column in zip(*map(bleu_counts, texts, references), strict=True)])


def plan_bleu(plan: Plan, found: Plan) -> float:
    """BLEU between two plans, from 0 to 1. With the plan that F finds in a text, it is the text's S-BLEU.

    No n-gram is longer than the plan, or a plan of three keys could never score 1. Adding one to the counts
    of the longer n-grams keeps a single swap from scoring 0.
    """
    if not set(plan) & set(found):
        return 0.0
    precisions = [
        ((ngrams(found, n) & ngrams(plan, n)).total() + (n > 1)) / (ngrams(found, n).total() + (n > 1))
        for n in range(1, min(4, len(plan)) + 1)
    ]
    return min(1.0, math.exp(1 - len(plan) / len(found))) * geometric_mean(precisions)


def follows(record: Record, plan: Plan, text: str) -> bool:
    """The text tells the plan's slots in the plan's order, and has each of their values in full."""
    return told(record, plan, text) == plan and keeps_values(record, plan, text)


def told(record: Record, plan: Plan, text: str) -> Plan:
    """F, for the slots of the plan alone. Slots that F cannot tell apart count as being in order."""
    return tuple(plan[i] for i in delexicalise(Record(tuple(record.slots[place] for place in plan)), text))


def common_subsequence(a: Tokens, b: Tokens) -> int:
    """The length of the longest."""
    row = [0] * (len(b) + 1)
    for x in a:
        above, row = row, [0]
        for j, y in enumerate(b):
            row.append(above[j] + 1 if x == y else max(above[j + 1], row[j]))
    return row[-1]


def parent(text: str, record: Record) -> float:
    """PARENT (Dhingra et al. 2019), from 0 to 1: an n-gram is right if a reference or the data has it."""
    names = dict.fromkeys(plain(name) for slot in record.slots for name in (slot.subject, slot.value))
    values, written = list(filter(None, map(words_of, names))), words_of(text)
    table = {token for value in values for token in value}
    table_recall = fmean(common_subsequence(value, written) / len(value) for value in values)

    def supported(grams: Mapping[Any, int]) -> float:
        """An n-gram counts by the share of its words that the data has."""
        return sum(count * fmean(token in table for token in gram) for gram, count in grams.items())

    def against(reference: Tokens) -> float:
        precisions, recalls = [], []
        for n in range(1, 5):
            ours, theirs = ngrams(written, n), ngrams(reference, n)
            shared = ours & theirs
            right = shared.total() + supported(ours - theirs)
            precisions.append(right / ours.total() if ours else 0)
            recalls.append(supported(shared) / supported(theirs) if supported(theirs) else 1)
        precision = geometric_mean(max(each, TINY) for each in precisions)
        reference_recall = geometric_mean(max(each, TINY) for each in recalls)
        recall = math.sqrt(reference_recall * max(table_recall, TINY))
        return 2 * precision * recall / (precision + recall)

    return max(against(words_of(reference)) for reference in record.references)


class _NoSynonyms:
    @staticmethod
    def synsets(word: str) -> list[object]:
        return []


def meteor(text: str, references: Sequence[str]) -> float:
    """NLTK's METEOR on words and stems. It has no synonyms, which would need a download of WordNet."""
    from nltk.translate.meteor_score import meteor_score  # slow to import, and only needed here

    return float(meteor_score(list(map(words_of, references)), words_of(text), wordnet=_NoSynonyms()))
