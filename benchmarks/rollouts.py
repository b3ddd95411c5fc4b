"""A short roll-out sweep on a task's validation prompts: a check of its guide, not the paper's experiment.

Needs the task's data set. Targets alternate, and roll-outs are greedy.
"""

import ctgen
from benchmarks.common import Record, options
from ctgen.training.presets import preset_for
from ctgen.training.recipes import task_splits


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("task", choices=["amazon", "cls"])
    parser.add_argument("--folder", help="the task's models, if they are not the ones that ship")
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--rollouts", type=int, nargs="+", default=[0, 5])
    args = parser.parse_args()
    task = ctgen.load_task(args.folder or args.task, device=args.device)
    lm, guide, oracle, oracle_lm = task.lm(), task.guide(), task.guide("oracle"), task.lm("oracle-lm")
    examples = task_splits(args.task, preset_for(args.task, "small")).validation[: args.prompts]
    prompts = [f"{e.title}\n" if e.title else lm.decode(lm.encode(e.text)[:6]) for e in examples]
    targets = [guide.labels[i % 2] for i in range(len(prompts))]
    methods = {"unguided": ctgen.Sample(), **{str(k): ctgen.PPLMCTS(rollout=k) for k in args.rollouts}}
    record, first = Record(args.output, lm.device), None
    for name, method in methods.items():
        results = ctgen.generate(
            lm, guide, prompts, targets, method, max_new_tokens=args.tokens, batch_size=256
        )
        report = ctgen.evaluate(results, oracle, oracle_lm, against=first)
        row = {
            key: round(report[key], 3)
            for key in ("accuracy", "oracle_probability", "perplexity", "model_evals")
        }
        if first:
            row["gain"] = {key: report["differences"][key] for key in ("accuracy", "oracle_probability")}
        elif name != "unguided":
            first = results
        record.add(task=args.task, rollout=name, prompts=len(prompts), tokens=args.tokens, **row)


if __name__ == "__main__":
    main()
