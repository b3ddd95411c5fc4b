"""Labelled texts, and their split into the half that guides learn from and the half that judges them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ctgen.errors import CtgenError

MIN_ROWS = 40
MIN_PER_LABEL = 10


@dataclass(frozen=True)
class Example:
    text: str
    label: str
    title: str = ""  # where the data set has one; the text then starts with it


@dataclass(frozen=True)
class Splits:
    """Four disjoint sets. `guide` is one half of the data, and the other three are the other half."""

    labels: list[str]
    guide: list[Example]  # trains the LM and every guide
    oracle: list[Example]  # trains the oracles
    validation: list[Example]  # for choosing settings
    test: list[Example]  # gives the prompts of reported results


def _key(text: str) -> str:
    return hashlib.sha256(" ".join(text.casefold().split()).encode()).hexdigest()


def deduplicate(examples: Iterable[Example]) -> list[Example]:
    """One copy of each text, ignoring case and spacing. A text with conflicting labels is dropped.

    The order is that of the texts' hashes: shuffled, and the same however the input was ordered.
    """
    copies = defaultdict(list)
    for example in examples:
        copies[_key(example.text)].append(example)
    kept = []
    for _, group in sorted(copies.items()):
        if len({example.label for example in group}) == 1:
            kept.append(min(group, key=lambda example: (example.text, example.title)))
    return kept


def fingerprint(examples: Sequence[Example]) -> str:
    return hashlib.sha256("".join(_key(e.text) + e.label for e in examples).encode()).hexdigest()[:16]


def checked_labels(examples: Sequence[Example]) -> list[str]:
    counts = Counter(example.label for example in examples)
    if len(counts) == 1:
        raise CtgenError(
            f"every row has the label '{examples[0].label}'; training needs at least two classes"
        )
    if len(examples) < MIN_ROWS:
        raise CtgenError(
            f"too few rows: {len(examples)} distinct texts, and training needs at least {MIN_ROWS}"
        )
    if rare := [f"'{label}' ({n})" for label, n in sorted(counts.items()) if n < MIN_PER_LABEL]:
        listed = ", ".join(rare[:5]) + (f" and {len(rare) - 5} more" if len(rare) > 5 else "")
        raise CtgenError(f"too few rows for the label {listed}; each label needs at least {MIN_PER_LABEL}")
    return sorted(counts)


def one_in(n: int, examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Every n-th example of each label, and the rest."""
    seen: Counter[str] = Counter()
    taken: list[Example] = []
    rest: list[Example] = []
    for example in examples:
        (rest if seen[example.label] % n else taken).append(example)
        seen[example.label] += 1
    return taken, rest


def split(examples: Sequence[Example]) -> Splits:
    """Split de-duplicated examples. Up to 900 are kept for testing and 500 for validation."""
    labels = checked_labels(examples)
    guide, other = one_in(2, examples)
    held, oracle = one_in(4, other)
    validation = min(500, len(held) * 5 // 14)
    test = held[validation : validation + 900]
    return Splits(labels, guide, oracle + held[validation + 900 :], held[:validation], test)


def split_for_head(examples: Sequence[Example]) -> Splits:
    """A lone head has no oracle to keep a half for, so it learns from four fifths."""
    labels = checked_labels(examples)
    held, rest = one_in(5, examples)
    validation, test = one_in(2, held)
    return Splits(labels, rest, [], validation[:500], test[:900])
