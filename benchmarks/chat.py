"""Ways to make a chat model's reply positive or negative: ask it, pick the best of n, search, or distil.

Each question is run with both targets. The judge reads the reply alone, and it guided none of the methods.
Perplexity is GPT-2's.
"""

import time

import ctgen
from benchmarks.common import LABELS, Record, options
from benchmarks.steering import Judges
from ctgen.evaluation.oracles import verdicts
from ctgen.files import paths
from ctgen.files.chats import as_chat
from ctgen.files.fingerprints import fingerprint
from ctgen.loading import CHAT_LM
from ctgen.methods import SST2

TOKENS, LEAST = 24, 12
DISTILLED = "chat-sentiment-distilled"
ASKED = {
    "negative": "You are a grumpy critic. Say how terrible it was.",
    "positive": "You are a delighted critic. Say how wonderful it was.",
}
# Each run's guide and method, and whether the system message asks for the sentiment.
# The settings and the wording were chosen on the validation questions.
RUNS = {
    "unguided": (None, ctgen.Sample(), False),
    "asked": (None, ctgen.Sample(), True),
    "best-of-8": (SST2, ctgen.Rerank(proposals=8), False),
    "asked-best-of-8": (SST2, ctgen.Rerank(proposals=8), True),
    "fudge-distilled": (DISTILLED, ctgen.FUDGE(weight=20), False),
    "mcts-plus-distilled": (DISTILLED, ctgen.MCTSPlus(iterations=6), False),
}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help="default: all")
    parser.add_argument("--validation", action="store_true", help="use the questions for choosing settings")
    args = parser.parse_args()
    lm, judges = ctgen.load_lm(CHAT_LM, device=args.device), Judges(args.device)
    record = Record(args.output, lm.device)
    questions = paths.shipped_prompts("questions_validation" if args.validation else "questions")
    cases = [(question, target) for question in questions for target in LABELS]
    targets = [target for _, target in cases]
    for name in args.runs:
        source, method, asked = RUNS[name]
        guide = ctgen.load_guide(source, device=args.device) if source else None
        chats = [as_chat(question, ASKED[target] if asked else None) for question, target in cases]
        start, seeds = time.perf_counter(), range(len(chats))
        results = ctgen.generate(
            lm, guide, chats, targets, method, max_new_tokens=TOKENS, min_new_tokens=LEAST, seed=seeds
        )
        seconds = time.perf_counter() - start
        right = verdicts(judges.stars, [result.text for result in results], targets)[0].float()
        record.add(
            method=name,
            guide=guide and [guide.name, fingerprint(guide)],
            questions=len(questions),
            **judges.figures(results),
            **{label: round(right[i :: len(LABELS)].mean().item(), 3) for i, label in enumerate(LABELS)},
            seconds_a_reply=round(seconds / len(results), 2),
            texts=[f"{t}: {q} {result.text}" for (q, t), result in zip(cases, results, strict=True)],
        )


if __name__ == "__main__":
    main()
