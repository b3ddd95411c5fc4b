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


def _names(record: Record) -> str:
    return " ".join(plain(name) for slot in record.slots for name in (slot.subject, slot.value))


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
        characters = set(_names(record)) - {" "}
        signs = sorted(each for each in characters if not _in_word(each) and not self._can_write(each))
        unused = [each for each in STAND_INS if each not in characters and self._can_write(each)]
        return dict(zip(signs, unused, strict=False))

    def restore(self, text: str, record: Record) -> str:
        words = {"".join(letters) for is_word, letters in groupby(_names(record), _in_word) if is_word}
        forms = [(form, word) for word in sorted(words) for form in (anyascii(word), self.fold(word))]
        spelled = {form: word for form, word in forms if form not in words}
        text = re.sub(r"[^\W_]+", lambda word: spelled.get(word[0], word[0]), text)
        for sign, stand_in in self.stand_ins(record).items():
            text = text.replace(stand_in, sign)
        return text
