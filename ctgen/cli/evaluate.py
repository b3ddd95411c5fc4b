"""`ctgen evaluate`"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import ctgen
from ctgen.files.results import read_record, read_results


def evaluate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Results from `ctgen generate --output`.")],
    task: Annotated[str | None, typer.Option(help="Judge with this task's oracles.")] = None,
    against: Annotated[
        Path | None, typer.Option(help="Results on the same prompts, for paired tests.")
    ] = None,
    oracle: Annotated[
        str | None, typer.Option(help="The judging classifier. [default: amazon's oracle]")
    ] = None,
    oracle_reads: Annotated[
        str | None, typer.Option(help="text, reply or pair. [default: text, and for a chat reply]")
    ] = None,
    oracle_lm: Annotated[str | None, typer.Option(help="The LM for perplexity. [default: GPT-2]")] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda, cuda:N or mps. [default: cuda if present]")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure accuracy, perplexity, diversity and cost, with 95% intervals."""
    rows, others = read_results(file), read_results(against) if against else None
    classifier = oracle or ctgen.load_task(task or "amazon").source("oracle")
    judge_lm = oracle_lm or (ctgen.load_task(task).source("oracle-lm") if task else "openai-community/gpt2")
    report = ctgen.evaluate(
        rows,
        ctgen.load_guide(classifier, device=device),
        ctgen.load_lm(judge_lm, device=device),
        against=others,
        oracle_reads=oracle_reads,
    )
    report["seconds"] = read_record(file).get("seconds")
    print(json.dumps(report) if as_json else _table(report))


def _table(report: dict[str, Any]) -> str:
    def span(low: float, high: float) -> str:
        return f"[{low:.3f}, {high:.3f}]"

    lines = [f"{'samples':<19}{report['samples']:>10}"]
    for name, interval in report["intervals"].items():
        lines.append(f"{name:<19}{report[name]:>10.3f}  {span(*interval) if interval else ''}".rstrip())
    if report["seconds"] is not None:
        lines.append(f"{'seconds in all':<19}{report['seconds']:>10.1f}")
    if "differences" in report:
        lines += ["", "FILE minus --against, paired:"]
        for name, test in report["differences"].items():
            line = f"{name:<19}{test['difference']:>+10.3f}"
            if test["interval"]:
                line += f"  {span(*test['interval'])}  p = {test['p']:.4f}"
            lines.append(line)
    return "\n".join(lines)
