"""Stopping rules against 10-token roll-outs, on amazon's validation prompts with the confident guide."""

import numpy as np

from benchmarks.common import Record, options
from ctgen.evaluation.oracles import verdicts
from ctgen.evaluation.statistics import paired_test
from ctgen.experiments.adaptive import EAGER, GUIDE, with_rule
from ctgen.experiments.guides import guide_named
from ctgen.experiments.setups import Setup
from ctgen.generation import generate
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.mcts.stopping import Threshold

TOKENS = 30
RULES = [EAGER, Threshold(1e-5, 0.95), Threshold(1e-4, 0.999), Threshold(), Threshold(1e-7, 0.999)]
METHODS = {"10 tokens": PPLMCTS(rollout=10)} | {f"{r.low:g} and {r.high:g}": with_rule(r) for r in RULES}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--prompts", type=int, default=500)
    args = parser.parse_args()
    setup = Setup("amazon", device=args.device)
    record, questions = Record(args.output, setup.lm.device), setup.questions("validation", args.prompts)
    prompts, targets = [q.prompt for q in questions], [q.even for q in questions]
    guide, judged = guide_named(setup, GUIDE), []
    for name, method in METHODS.items():
        results = generate(setup.lm, guide, prompts, targets, method, max_new_tokens=TOKENS, batch_size=250)
        right, _ = verdicts(setup.part("oracle"), [r.whole for r in results], targets)
        judged.append(np.array([float(x) for x in right]))
        test = paired_test(judged[-1], judged[0])
        record.add(
            rule=name,
            accuracy=round(judged[-1].mean(), 3),
            against_10_tokens=[round(x, 3) for x in (test["difference"], *test["interval"])],
            model_evals=round(np.mean([r.lm_evals + r.guide_evals for r in results])),
        )


if __name__ == "__main__":
    main()
