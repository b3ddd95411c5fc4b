"""The delexicaliser F: from a text back to its plan, by finding each slot's value in it.

It knows spelling and no meaning. It finds "Texas" in "Abilene, Texas" and 1932-03-15 in "March 15th 1932",
but not "United States" in "an American".
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from os.path import commonprefix

from anyascii import anyascii

from ctgen.plangen.records import Plan, Record, plain

Words = tuple[str, ...]
Span = tuple[int, int]  # the first word, and the one after the last

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
ISO_DATE = re.compile(r"(?<![\w/-])(\d{4})-(0[1-9]|1[0-2])-([0-3]\d)(?![\w/-])")
# The comma of 1,200, the ending of 15th, and the inner point of U.S.
IGNORED = re.compile(r"(?<=\d),(?=\d{3})|(?<=\d)(st|nd|rd|th)\b|(?<=\b[a-z])\.(?=[a-z]\b)")
FILLERS = frozenset(["the", "a", "an", "of", "and", "in", "is", "s"])
SHORT_FORMS = {"United States": ["US", "USA"], "United Kingdom": ["UK"]}
ENOUGH = 0.5  # of a value's words, for a loose match


@lru_cache(maxsize=8192)
def words(text: str) -> Words:
    """Lower case, without accents, punctuation or fillers, and with one spelling for each number."""
    text = IGNORED.sub("", anyascii(text).lower())
    found = re.findall(r"\d+(?:\.\d+)?|[a-z]+", text)
    tidy = tuple(re.sub(r"^0+(?=\d)|\.0*$|(\.\d*?[1-9])0+$", r"\1", word) for word in found)
    return tuple(word for word in tidy if word not in FILLERS) or tidy


def spellings(value: str) -> list[Words]:
    """The ways to write a value in full. A note in brackets, such as a unit, may be left out."""
    value = plain(value)
    forms = [value, re.sub(r"\(.*?\)|\blanguage$|\bpeople$", "", value), *SHORT_FORMS.get(value, [])]
    if date := ISO_DATE.fullmatch(value):
        year, month, day = date.groups()
        for name in (MONTHS[int(month) - 1], MONTHS[int(month) - 1][:3], month):
            forms += [f"{name} {day} {year}", f"{day} {name} {year}"]
    return list(dict.fromkeys(filter(None, map(words, forms))))


def alike(a: str, b: str) -> bool:
    """The same word, or one with another ending: Italy and Italian. Numbers must be equal."""
    return a == b or (a.isalpha() and len(commonprefix([a, b])) >= max(4, min(len(a), len(b)) - 1))


def mentions(value: str, text: Words, loosely: bool = True) -> list[Span]:
    """Where the value is written in full or else, `loosely`, the stretches that have most of its words."""
    forms = spellings(value)
    whole = {(i, i + len(f)) for f in forms for i in range(len(text)) if text[i : i + len(f)] == f}
    if whole or not loosely or not forms:
        return sorted(dict(sorted(whole)).items())  # the longest from each start
    wanted = {*min(forms, key=len)}
    hits = [(i, word) for i, found in enumerate(text) for word in wanted if alike(found, word)]
    stretches: list[list[tuple[int, str]]] = []
    for i, word in hits:
        if not stretches or i - stretches[-1][-1][0] > 2:
            stretches.append([])
        stretches[-1].append((i, word))
    shares = [len({word for _, word in stretch}) / len(wanted) for stretch in stretches]
    best = max([ENOUGH, *shares])
    return [(s[0][0], s[-1][0] + 1) for s, share in zip(stretches, shares, strict=True) if share == best]


def _own(spans: Sequence[Span], everyone: Sequence[Span]) -> list[Span]:
    """Prefer mentions that are no part of a longer name: "Aarhus" by itself, not in "Aarhus Airport"."""
    alone = [s for s in spans if not any(o != s and o[0] <= s[0] and s[1] <= o[1] for o in everyone)]
    return alone or list(spans)


def delexicalise(record: Record, text: str) -> Plan:
    """The slots that `text` tells, in order. A slot is told once its subject and its value have both come."""
    found = words(text)
    names = dict.fromkeys(name for slot in record.slots for name in (slot.subject, slot.value))
    spans = {name: mentions(name, found) for name in names}
    everyone = [span for each in spans.values() for span in each]
    told: dict[int, tuple[int, int]] = {}
    taken: set[Span] = set()
    for place, slot in enumerate(record.slots):
        if not (values := _own(spans[slot.value], everyone)):
            continue
        subject = min(spans[slot.subject], default=(0, 0))[0]
        value = min(values, key=lambda span: (span in taken, span[0] < subject, span))
        taken.add(value)
        told[place] = max(subject, value[0]), value[0]
    return tuple(sorted(told, key=told.__getitem__))


def _is_delicate(piece: str) -> bool:
    """Whether `words` would lose a part of its meaning: a sign such as < or %, a minus, or another script."""
    for character in piece:
        kind, name = unicodedata.category(character), unicodedata.name(character, "")
        if kind.startswith(("S", "No")) or (kind.startswith("L") and not name.startswith("LATIN")):
            return True
    return bool(re.search(r"[%#@*\\{}]|^-\d", piece))


def keeps_values(record: Record, plan: Plan, text: str) -> bool:
    """Whether the text has every value of the plan in full. This is stricter than F."""
    values = [record.slots[place].value for place in plan]
    exact = [piece for value in values for piece in plain(value).split() if _is_delicate(piece)]
    if not all(piece.casefold() in text.casefold() for piece in exact):
        return False
    return all(mentions(value, words(text), loosely=False) for value in values)
