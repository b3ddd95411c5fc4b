"""Every method with its default settings, on neutral prompts with both targets: accuracy, fluency and cost.

The judge reads the continuation alone, and it guided none of the methods. Perplexity is GPT-2's.
With --output, a row replaces that of the same method, so the methods can be run a few at a time.
"""

import json
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import ctgen
from benchmarks.common import LABELS, Record, options
from ctgen.cli.choices import build_method
from ctgen.evaluation.diversity import distinct, self_bleu, words_of
from ctgen.evaluation.oracles import surprise, verdicts
from ctgen.evaluation.stars import StarJudge
from ctgen.evaluation.statistics import estimates
from ctgen.files import paths
from ctgen.files.chats import as_text
from ctgen.files.fingerprints import fingerprint
from ctgen.methods import DISTILLED, METHODS, SST2
from ctgen.result import Result

TOKENS = 20
RUNS = {name: (name, listing.guide, "") for name, listing in METHODS.items()} | {
    "fudge-distilled": ("fudge", DISTILLED, "weight=20"),  # chosen on the validation prompts
    "mcts-plus-sst2": ("mcts-plus", SST2, ""),
    "ppl-mcts-head": ("ppl-mcts", "sentiment-head", ""),
}


def prompts_of(validation: bool) -> list[str]:
    """50 prompts for choosing settings, or 200 others for reporting."""
    return paths.shipped_prompts(*(["neutral_validation"] if validation else ["neutral", "neutral_more"]))


class Judges:
    def __init__(self, device: str | None) -> None:
        self.stars = StarJudge(device)
        self.reader = ctgen.load_lm("openai-community/gpt2", device=device)

    def figures(self, results: Sequence[Result]) -> dict[str, Any]:
        """An empty text is off target."""
        texts = [result.text for result in results]
        right = verdicts(self.stars, texts, [result.target for result in results])[0].cpu().numpy()
        empty = np.array([not text.strip() for text in texts])
        total, tokens = surprise(self.reader, [as_text(result.prompt) for result in results], texts)
        found = estimates(
            {"accuracy": (right & ~empty) * 1.0, "log_perplexity": (total / tokens).cpu().numpy()}
        )
        words = [words_of(text) for text in texts]
        return {
            **{name: np.round(figures, 3).tolist() for name, figures in found.items()},  # with an interval
            "empty": int(empty.sum()),
            "self_bleu": round(float(np.mean(self_bleu(words))), 3),
            **{f"distinct_{n}": round(distinct(words, n), 3) for n in (1, 2, 3)},
            "tokens": round(float(np.mean([len(result.token_ids) for result in results])), 1),
        }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("methods", nargs="*", default=list(RUNS), help="default: all")
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--validation", action="store_true", help="use the prompts for choosing settings")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="change a setting")
    args = parser.parse_args()
    lm, judges = ctgen.load_lm(device=args.device), Judges(args.device)
    record = Record(args.output, lm.device)
    if args.output and args.output.exists():
        earlier = json.loads(args.output.read_text(encoding="utf-8"))["rows"]
        record.rows = [row for row in earlier if row["method"] not in args.methods]
    prompts = [prompt for prompt in prompts_of(args.validation)[: args.prompts] for _ in LABELS]
    targets = list(LABELS) * (len(prompts) // 2)
    for name in args.methods:
        kind, source, setting = RUNS[name]
        changes = args.set or setting.split()
        method = build_method(kind, {}, changes)
        guide = None if name == "sample" else ctgen.load_guide(source, device=args.device)
        ctgen.generate(lm, guide, prompts[0], targets[0], method, max_new_tokens=1)  # pays for first calls
        start, seeds = time.perf_counter(), range(len(prompts))
        results = ctgen.generate(lm, guide, prompts, targets, method, max_new_tokens=TOKENS, seed=seeds)
        seconds = time.perf_counter() - start
        record.add(
            method=name,
            guide=guide and [guide.name, fingerprint(guide)],
            changes=changes,
            prompts=len(prompts) // 2,
            **judges.figures(results),
            ms_per_token=round(1000 * seconds / sum(len(result.token_ids) for result in results), 1),
            texts=[f"{result.target}: {result.whole}" for result in results],
        )


if __name__ == "__main__":
    main()
