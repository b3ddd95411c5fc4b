"""Targets that the LM finds unlikely: mcts-plus with a classifier, and with the guide distilled from it.

`news` trains a head on a file of 2,000 AG News rows, as a user would. Its judge is a logistic regression on
words, fitted on other rows, and it reads the continuation alone. `emotion` is that task with even targets and
its own oracle. Both need their data set. What they train stays in --folder, so a run can be resumed.
"""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ctgen
from benchmarks.common import Record, options
from ctgen.cli.choices import build_method
from ctgen.evaluation.diversity import distinct, self_bleu, words_of
from ctgen.evaluation.oracles import verdicts
from ctgen.evaluation.statistics import estimates
from ctgen.experiments.setups import Setup
from ctgen.files.fingerprints import fingerprint
from ctgen.models.guide import Guide
from ctgen.models.lm import LanguageModel
from ctgen.tasks.catalogue import TEXT_DATA
from ctgen.training.corpus import deduplicate
from ctgen.training.linear import fit_ngrams
from ctgen.training.sources import read_source

ROWS = 2000
# Model-written, and about no topic in particular. The first five are for choosing settings.
OPENINGS = """The story so far is that|Sources say that|This week, the|It became clear today that
The big question is|The report says that|Yesterday, the|It was announced that|In a surprise move, the
Many people expect that|The main news is that|After months of waiting, the|Earlier this year, the
A statement said that|On Sunday, the|For the first time, the|Reporters were told that
Nobody knows whether the|Later today, the|It seems that the"""


class Case(NamedTuple):
    lm: LanguageModel
    guides: dict[str, Guide]
    judge: Guide
    prompts: Sequence[str]
    targets: Sequence[str]
    tokens: int
    judge_reads_prompt: bool


def news(folder: Path, device: str | None, validation: bool) -> Case:
    examples, labels = deduplicate(read_source("ag_news", 8 * ROWS)), TEXT_DATA["ag_news"].labels
    with (folder / "news.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *((e.text, e.label) for e in examples[:ROWS])])
    task = ctgen.load_task(ctgen.train(folder / "news.csv", folder / "news", device=device), device=device)
    lm, guide = task.lm(), task.guide()
    guides = {
        "classifier": guide,
        "distilled": ctgen.distill(lm, guide, None, folder / "news-distilled", samples=2048),
    }
    openings = OPENINGS.replace("\n", "|").split("|")
    prompts = [prompt for prompt in (openings[:5] if validation else openings[5:]) for _ in labels]
    targets = list(labels) * (len(prompts) // len(labels))
    return Case(lm, guides, fit_ngrams(examples[ROWS:], labels), prompts, targets, 20, False)


def emotion(folder: Path, device: str | None, validation: bool) -> Case:
    trained = ctgen.train("emotion", folder / "emotion", parts=["guide", "oracle"], device=device)
    setup = Setup(str(trained), device=device)
    lm, guide, tokens = setup.lm, setup.part("guide"), setup.spec.new_tokens
    starts = [setup.prompt_of(example) for example in setup.splits.guide]
    output = folder / "emotion-distilled"
    distilled = ctgen.distill(lm, guide, starts, output, samples=16_384, max_new_tokens=tokens)
    questions = setup.questions("validation", 180) if validation else setup.questions("test", 900)
    prompts, targets = [q.prompt for q in questions], [q.even for q in questions]
    guides = {"classifier": guide, "distilled": distilled}
    return Case(lm, guides, setup.part("oracle"), prompts, targets, tokens, True)


CASES = {"news": news, "emotion": emotion}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--folder", type=Path, default=Path("results", "rare"))
    parser.add_argument("--guides", nargs="+", default=["classifier", "distilled"])
    parser.add_argument("--validation", action="store_true", help="use the prompts for choosing settings")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="change a setting")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    case = CASES[args.case](args.folder, args.device, args.validation)
    method = build_method("mcts-plus", {}, args.set)
    record, targets = Record(args.output, case.lm.device), np.array(case.targets)
    for name in args.guides:
        guide = case.guides[name]
        results = ctgen.generate(
            case.lm, guide, case.prompts, case.targets, method, max_new_tokens=case.tokens
        )
        texts = [result.whole if case.judge_reads_prompt else result.text for result in results]
        right = verdicts(case.judge, texts, case.targets)[0].cpu().numpy() * 1.0
        words = [words_of(result.text) for result in results]
        lines = [f"{result.target}: {result.prompt}{result.text}" for result in results]
        (args.folder / f"{args.case}-{name}.txt").write_text("\n".join(map(repr, lines)), encoding="utf-8")
        record.add(
            case=args.case,
            guide=[name, fingerprint(guide)],
            changes=args.set,
            samples=len(results),
            accuracy=np.round(estimates({"accuracy": right})["accuracy"], 3).tolist(),  # with its interval
            by_target={label: round(right[targets == label].mean(), 2) for label in case.judge.labels},
            self_bleu=round(float(np.mean(self_bleu(words))), 3),
            distinct_2=round(distinct(words, 2), 3),
        )


if __name__ == "__main__":
    main()
