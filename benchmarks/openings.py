"""Writes data/prompts/openings.txt: the neutral prompts, each continued a little by the amazon LM."""

import re

import ctgen
from ctgen.course import neutral_prompts
from ctgen.experiments.setups import OPENINGS

COUNT = 900


def main() -> None:
    prompts = neutral_prompts() * 100
    lm, seeds = ctgen.load_task("amazon").lm(), range(len(prompts))
    results = ctgen.generate(
        lm, None, prompts, None, ctgen.Sample(), max_new_tokens=4, seed=seeds, batch_size=500
    )
    two_words = ((r.prompt, re.match(r"( [a-z]+){2}(?=[ ,.])", r.text)) for r in results)
    openings = list(dict.fromkeys(prompt + words[0] for prompt, words in two_words if words))
    OPENINGS.write_text("\n".join(openings[:COUNT]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
