"""Writes data/texts, on which lesson 05b trains a CC-LM. Give names such as `other`, or none for all."""

import sys

import ctgen
from ctgen.files import paths

TOKENS, MOST_TRIES = 15, 2400  # each file has seeds of its own
OF_REVIEWS = ["I", "This", "The", "It", "My", "We", "A", "They"]
# After a single token, distilgpt2 alone often starts a new document.
OF_OTHERS = ["I went", "I am", "This year", "This page", "The city", "The team", "The first", "The company"]
OF_OTHERS += ["It has", "It is", "My family", "My work", "We will", "We have", "A new", "They are"]
# Each file's first words, and how many texts it keeps.
FILES = {"negative": (OF_REVIEWS, 2000), "positive": (OF_REVIEWS, 2000), "other": (OF_OTHERS, 1000)}


def draw_texts(name: str) -> list[str]:
    """Different texts in plain ASCII, in the order in which they were first drawn."""
    (starts, count), lm = FILES[name], ctgen.load_lm("distilbert/distilgpt2")
    guide, target = (None, None) if name == "other" else (ctgen.load_guide("sentiment-cc-lm"), name)
    method = (ctgen.CCLM if guide else ctgen.Sample)(temperature=0.9, top_k=30)
    tries = count * 6 // 5
    prompts, first = [starts[i % len(starts)] for i in range(tries)], list(FILES).index(name) * MOST_TRIES
    results = ctgen.generate(
        lm,
        guide,
        prompts,
        target,
        method,
        min_new_tokens=TOKENS,
        max_new_tokens=TOKENS,
        seed=range(first, first + tries),
        batch_size=250,
    )
    texts = dict.fromkeys(" ".join(result.whole.split()) for result in results)
    return [text for text in texts if text.isascii() and len(lm.encode(text)) >= TOKENS - 1][:count]


def main() -> None:
    for name in sys.argv[1:] or FILES:
        (paths.DATA / "texts" / f"{name}.txt").write_text(
            "\n".join(draw_texts(name)) + "\n", encoding="utf-8"
        )


if __name__ == "__main__":
    main()
