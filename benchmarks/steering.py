"""Every method with its default settings and guide, on neutral prompts: accuracy, fluency and cost.

Targets alternate. The judge guided none of the methods, and perplexity is GPT-2's.
"""

import ctgen
from benchmarks.common import Judge, Record, options, timed
from ctgen.cli.choices import METHODS
from ctgen.evaluation.oracles import surprise

TOKENS = 20


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS), help="default: all")
    parser.add_argument("--prompts", type=int, default=40)
    args = parser.parse_args()
    lm, judge = ctgen.load_lm(device=args.device), Judge(args.device)
    reader, record = (
        ctgen.load_lm("openai-community/gpt2", device=args.device),
        Record(args.output, lm.device),
    )
    for name in args.methods:
        settings, source, _ = METHODS[name]
        method = getattr(ctgen, settings)()
        guide = None if name == "sample" else ctgen.load_guide(source, device=args.device)
        run = timed(lm, guide, method, args.prompts, TOKENS, method.default_batch_size)
        total, tokens = surprise(reader, [r.prompt for r in run.results], [r.text for r in run.results])
        record.add(
            method=name,
            accuracy=judge.accuracy(run.results),
            perplexity=round((total / tokens).nanmean().exp().item(), 1),
            batch=method.default_batch_size,
            **run.figures(),
            texts=[f"{result.target}: {result.prompt}{result.text}" for result in run.results],
        )


if __name__ == "__main__":
    main()
