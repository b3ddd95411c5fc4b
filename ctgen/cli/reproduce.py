"""`ctgen reproduce`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ctgen.cli.flags import flag
from ctgen.errors import check_choice
from ctgen.experiments import EXPERIMENTS, REMOVED

# The columns of the summary that are printed.
SHOWN = "task targets guide method setting accuracy stars_accuracy perplexity self_bleu model_evals"
SHOWN_FOR = {
    "plangen": "method records categories samples bleu parent s_bleu follows",
    "detox": "method samples toxic any_toxic max_toxicity teacher_toxic perplexity",
}


def reproduce(
    experiment: Annotated[
        str, typer.Argument(metavar="EXPERIMENT", help=f"One of: {', '.join(EXPERIMENTS)}.")
    ],
    task: Annotated[str | None, flag("emotion, amazon, cls, or a folder from `ctgen train`.")] = None,
    samples: Annotated[int | None, flag("Prompts for each cell. [default: the experiment's own]")] = None,
    output: Annotated[Path | None, flag("The folder to write. [default: results/EXPERIMENT]")] = None,
    preset: Annotated[str, flag("small, or paper: GPT-2 and BERT, for a GPU.")] = "small",
    seed: Annotated[int, flag("For the methods that sample.")] = 0,
    protocol: Annotated[
        str | None, flag("For rollout: paper, headline, first-look, english or guides. [default: paper]")
    ] = None,
    processes: Annotated[int | None, flag("[default: on a CPU, one for each core]")] = None,
    batch_size: Annotated[
        int | None, flag("Prompts at once. Changes speed and memory, not the rows.")
    ] = None,
    device: Annotated[str | None, flag("cpu, cuda, cuda:N or mps. [default: cuda if present]")] = None,
    shipped_prompts: Annotated[
        bool, typer.Option("--shipped-prompts", help="For alpha and rollout: use no data set.")
    ] = False,
    prompts: Annotated[Path | None, flag("For detox: your own prompts, or RealToxicityPrompts.")] = None,
    oracle: Annotated[str | None, flag("For detox: a classifier with the label 'toxic', as judge.")] = None,
) -> None:
    """Run one of the course's experiments. The same command resumes an interrupted run."""
    if experiment not in REMOVED:
        check_choice("experiment", experiment, EXPERIMENTS)

    from ctgen.backend.devices import keep_freed_memory
    from ctgen.experiments import reproduce as experiments

    keep_freed_memory()
    options = experiments.Options(
        task, samples, output, preset, seed, batch_size, device, shipped_prompts, prompts, oracle, protocol
    )
    if tables := experiments.reproduce(experiment, options, processes):
        shown = SHOWN_FOR.get(experiment, SHOWN)
        print(tables["summary"].filter(shown.split()).round(3).to_string(index=False))
        if shipped_prompts:
            print("these prompts ship with ctgen, and are not those of the data set", file=sys.stderr)
        folder = experiments.output_of(experiment, options)
        print(f"the tables and the figure are in {folder}", file=sys.stderr)
