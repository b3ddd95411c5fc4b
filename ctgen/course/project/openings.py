"""Many prompts from a few: each is a neutral beginning, and two more words that an LM sampled."""

import re
from collections.abc import Sequence

from ctgen.errors import CtgenError
from ctgen.generation import generate
from ctgen.methods.sample import Sample
from ctgen.models.lm import LanguageModel

ENGLISH, FRENCH = "a-z", "a-zà-ÿœ'"  # the letters of a word
TRIES = 4000  # samples, for each thousand prompts


def draw_openings(
    lm: LanguageModel, beginnings: Sequence[str], count: int, seed: int = 0, letters: str = ENGLISH
) -> list[str]:
    """`count` different prompts. With the same seed, a smaller count gives the first of them."""
    tries = 100 + TRIES * count // 1000
    prompts, seeds = [beginnings[i % len(beginnings)] for i in range(tries)], range(seed << 32, 2**63)[:tries]
    results = generate(lm, None, prompts, None, Sample(), max_new_tokens=4, seed=seeds, batch_size=500)
    continued = ((r.prompt, re.match(rf"( [{letters}]+){{2}}(?=[ ,.])", r.text)) for r in results)
    found = list(dict.fromkeys(f"{prompt}{words[0]}" for prompt, words in continued if words))
    if len(found) < count:
        raise CtgenError(f"the LM gave only {len(found)} different prompts, and not {count}")
    return found[:count]
