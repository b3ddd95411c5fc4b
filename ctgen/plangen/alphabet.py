"""Values that the generator's vocabulary cannot write. T5 has no token for ø, 京, < or ~.

The generator reads and writes the nearest ASCII for such a letter, and a stand-in for such a sign.
Then the record's own spelling is put back into its text.
"""

import re
import unicodedata
from functools import cache
from itertools import groupby
from typing import Any

from anyascii import anyascii

from ctgen.plangen.records import Record, plain

STAND_INS = "*@|+%•#"  # signs that T5 copies. The first ones it hardly ever writes by itself


def _in_word(character: str) -> bool:
    """A letter, an accent or a digit. Python's \\w would cut a Hindi word at each vowel."""
    return unicodedata.category(character).startswith(("L", "M", "Nd"))


def _names(record: Record) -> list[str]:
    return list(dict.fromkeys(plain(name) for slot in record.slots for name in (slot.subject, slot.value)))


def _with_signs(text: str, names: list[str], signs: dict[str, str]) -> str:
    """The generator may drop a stand-in. A name is made whole again if what is left can mean only it."""
    bare = {name: name.translate(dict.fromkeys(map(ord, signs))).strip() for name in names}
    for name, rest in bare.items():
        pattern = re.compile(rf"(?<!\w){re.escape(rest)}(?!\w)")
        owners = [other for other in bare.values() if pattern.search(other)]
        if rest and name not in text and len(owners) == 1 and len(found := [*pattern.finditer(text)]) == 1:
            text = text[: found[0].start()] + name + text[found[0].end() :]
    return text


class Alphabet:
    def __init__(self, tokenizer: Any) -> None:
        @cache
        def nearest(character: str) -> str:
            if tokenizer.unk_token_id not in tokenizer.encode(character):
                return character
            return re.sub(r"\W", "", anyascii(character)) if _in_word(character) else anyascii(character)

        @cache
        def can_write(sign: str) -> bool:
            return tokenizer.decode(tokenizer.encode(sign), skip_special_tokens=True).strip() == sign

        self._nearest, self._can_write = nearest, can_write

    def fold(self, text: str) -> str:
        return "".join(map(self._nearest, text))

    def stand_ins(self, record: Record) -> dict[str, str]:
        """For each sign of the record that cannot be written, one that can and that it does not use."""
        characters = set("".join(_names(record))) - {" "}
        signs = sorted(each for each in characters if not _in_word(each) and not self._can_write(each))
        unused = [each for each in STAND_INS if each not in characters and self._can_write(each)]
        return dict(zip(signs, unused, strict=False))

    def restore(self, text: str, record: Record) -> str:
        """`text` with the record's own letters and signs."""
        names = _names(record)
        words = {"".join(letters) for is_word, letters in groupby(" ".join(names), _in_word) if is_word}
        forms = [(form, word) for word in sorted(words) for form in (anyascii(word), self.fold(word))]
        spelled = {form: word for form, word in forms if form not in words}
        text = re.sub(r"[^\W_]+", lambda word: spelled.get(word[0], word[0]), text)
        if not (signs := self.stand_ins(record)):
            return text
        for sign, stand_in in signs.items():
            text = text.replace(stand_in, sign)
        return _with_signs(text, names, signs)
