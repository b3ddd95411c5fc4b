"""Writes the openings of data/prompts: each is a neutral prompt, and two more words that an LM sampled."""

import re
from collections.abc import Sequence

import ctgen
from ctgen.files import paths
from ctgen.models.lm import LanguageModel

COUNT, TRIES = 900, 3700
# Each file's task, the file of its beginnings, and the letters of a word.
FILES = {"openings": ("amazon", "neutral", "a-z"), "openings_cls": ("cls", "neutral_cls", "a-zà-ÿœ'")}


def draw_openings(lm: LanguageModel, beginnings: Sequence[str], letters: str) -> list[str]:
    """Different prompts, in the order in which they were first drawn."""
    prompts = [beginnings[i % len(beginnings)] for i in range(TRIES)]
    results = ctgen.generate(
        lm, None, prompts, None, ctgen.Sample(), max_new_tokens=4, seed=range(TRIES), batch_size=500
    )
    found = []
    for result in results:
        if words := re.match(rf"( [{letters}]+){{2}}(?=[ ,.])", result.text):
            found.append(f"{result.prompt}{words[0]}")
    return list(dict.fromkeys(found))


def main() -> None:
    for name, (task, beginnings, letters) in FILES.items():
        prompts = draw_openings(ctgen.load_task(task).lm(), paths.shipped_prompts(beginnings), letters)
        text = "\n".join(prompts[:COUNT]) + "\n"
        (paths.DATA / "prompts" / f"{name}.txt").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
