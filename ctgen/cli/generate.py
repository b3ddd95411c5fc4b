"""`ctgen generate`"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ctgen.cli.choices import build_method, load_models
from ctgen.cli.flags import flag
from ctgen.errors import CtgenError, check_choice, check_count
from ctgen.files import results
from ctgen.files.chats import as_chat
from ctgen.files.inputs import read_prompts
from ctgen.files.resuming import digest, settings_of
from ctgen.methods import METHODS

if TYPE_CHECKING:
    from ctgen.generation import Run

SETTINGS = "Settings of the method"


def setting(text: str, *names: str) -> Any:
    """A flag that goes to the method's setting of the same name."""
    return flag(text, *names, rich_help_panel=SETTINGS)


Chat = Annotated[bool, flag("Send each plain prompt to a chat model as the user's message.", "--chat")]
System = Annotated[str | None, flag("A system message for the chats that have none. Implies --chat.")]
GuideReads = Annotated[str | None, flag("text, reply or pair. [default: text, and for a chat reply]")]


def as_asked(prompts: list[Any], chat: bool, system: str | None) -> list[Any]:
    return [as_chat(prompt, system) for prompt in prompts] if chat or system is not None else prompts


def generate(
    context: typer.Context,
    prompt: Annotated[
        list[str] | None, typer.Argument(metavar="[PROMPT]...", help="Texts to continue.")
    ] = None,
    prompts: Annotated[Path | None, flag("A file of prompts: text, CSV, TSV, JSON Lines or xlsx.")] = None,
    target: Annotated[str | None, flag("The label to steer towards, where the file names none.")] = None,
    method: Annotated[str, flag(f"One of: {', '.join(METHODS)}.")] = "ppl-mcts",
    lm: Annotated[
        str | None, flag("A causal LM: hub id, folder or server's URL. [default: distilgpt2]")
    ] = None,
    tokenizer: Annotated[str | None, flag("A hub id or folder, where the LM brings no tokenizer.")] = None,
    chat: Chat = False,
    system: System = None,
    guide_reads: GuideReads = None,
    guide: Annotated[
        list[str] | None, flag("A hub id, folder or name. Give several to multiply them.")
    ] = None,
    labels: Annotated[
        str | None, flag("A,B,...: names for a guide's labels, or topics for topic-cc-lm.")
    ] = None,
    task: Annotated[str | None, flag("emotion, amazon, cls, or a folder from `ctgen train`.")] = None,
    max_new_tokens: Annotated[int, flag("The length limit.")] = 20,
    min_new_tokens: Annotated[int, flag("The end token is barred until then.")] = 0,
    stop_string: Annotated[
        list[str] | None, flag(r"A text ends before this. Repeatable. \n is a new line, and \t a tab.")
    ] = None,
    temperature: Annotated[float | None, setting("Divides the LM's logits.")] = None,
    repetition_penalty: Annotated[float | None, setting("1 turns it off.")] = None,
    penalty_on: Annotated[str | None, setting("logits or log-probs.")] = None,
    iterations: Annotated[int | None, setting("Searches: simulations a token. pplm: gradient steps.")] = None,
    c_puct: Annotated[float | None, setting("Searches: higher follows the LM, lower the guide.")] = None,
    alpha: Annotated[
        float | None, setting("Searches, rerank: the guide's share of the score, 0 to 1.")
    ] = None,
    rollout: Annotated[str | None, setting("Searches: a number of tokens, full or adaptive.")] = None,
    rollout_policy: Annotated[str | None, setting("Searches: greedy, sample or sample-first.")] = None,
    top_p: Annotated[float | None, setting("sample, cc-lm, rerank, smc: the nucleus.")] = None,
    top_k: Annotated[int | None, setting("sample, cc-lm, fudge, pplm, smc: tokens to choose from.")] = None,
    proposer: Annotated[str | None, setting("rerank: nucleus, beam or beam-sampling.")] = None,
    chooser: Annotated[str | None, setting("rerank: argmax, first-true or sampling.")] = None,
    proposals: Annotated[int | None, setting("rerank: how many.")] = None,
    omega: Annotated[
        float | None, setting("gedi, gedi-mcts, mcts-plus: the weight of the posterior.")
    ] = None,
    away: Annotated[bool, setting("gedi: steer away from the target.", "--away")] = False,
    weight: Annotated[float | None, setting("fudge, smc: the weight of the guide.")] = None,
    particles: Annotated[int | None, setting("smc: texts grown at once.")] = None,
    visit_temperature: Annotated[float | None, setting("mcts-plus: above 0, draw among the visits.")] = None,
    step_size: Annotated[float | None, setting("pplm: the length of a gradient step.")] = None,
    assignments: Annotated[
        list[str] | None, flag("Any other setting of the method. Repeatable.", "--set", metavar="NAME=VALUE")
    ] = None,
    batch_size: Annotated[
        int | None, flag("Prompts at once. Changes speed and memory, not the texts.")
    ] = None,
    seed: Annotated[int, flag("For the methods that sample.")] = 0,
    device: Annotated[str | None, flag("cpu, cuda, cuda:N or mps. [default: cuda if present]")] = None,
    dtype: Annotated[str, flag("float32, bfloat16 or float16. The last two change the texts.")] = "float32",
    as_json: Annotated[bool, flag("Print one JSON object a line.", "--json")] = False,
    output: Annotated[Path | None, flag("Write JSON Lines here. The same command resumes it.")] = None,
    overwrite: Annotated[bool, flag("Replace --output if it exists.", "--overwrite")] = False,
) -> None:
    """Continue prompts towards a target label."""
    check_choice("method", method, METHODS)
    check_count("--max-new-tokens", max_new_tokens)
    rows = [*((text, None) for text in prompt or []), *(read_prompts(prompts) if prompts else [])]
    if not rows:
        raise CtgenError(
            'give a prompt or --prompts FILE, as in: ctgen generate "The film was" --target negative'
        )
    if output and prompts and output.exists() and output.samefile(prompts):
        raise CtgenError("--output and --prompts name the same file")
    texts, targets = as_asked([text for text, _ in rows], chat, system), [own or target for _, own in rows]
    flags = {
        each.name: context.params[each.name]
        for each in context.command.params
        if getattr(each, "rich_help_panel", None) == SETTINGS and context.params[each.name] is not False
    }
    with results.claimed(output) if output else nullcontext():
        settings = build_method(method, flags, assignments or ())

        from ctgen.backend.devices import keep_freed_memory
        from ctgen.generation import Run, ending_of

        keep_freed_memory()
        stops = [stop.replace(r"\n", "\n").replace(r"\t", "\t") for stop in stop_string or []]
        ending = ending_of(min_new_tokens, stops)
        unguided = method == "sample" and not any(targets)
        placement = {"device": device, "dtype": dtype}
        model, scorer = load_models(method, lm, guide or [], labels, task, unguided, tokenizer, **placement)
        run = Run(
            model,
            scorer,
            texts,
            targets,
            settings,
            max_new_tokens,
            seed,
            batch_size,
            True,
            ending,
            guide_reads,
        )
        facts: dict[str, Any] = {"method": method, "seed": seed, "dtype": dtype}
        facts |= {"min_new_tokens": min_new_tokens, "stop_strings": stops, "guide_reads": guide_reads}
        file = _open(output, run, facts, overwrite) if output else None
        _write(run, file, as_json)


def _open(output: Path, run: "Run", facts: dict[str, Any], overwrite: bool) -> results.ResultsFile:
    """The results file, with all that decides its texts: the `facts` from the command line, and the run."""
    from ctgen.files.fingerprints import fingerprint  # here, because it imports torch

    guide = run.job.optional_guide
    identity = settings_of(run.method, **facts, max_new_tokens=run.job.max_new_tokens)
    identity["prompts and targets"] = digest([run.prompts, run.targets])
    identity["lm"] = fingerprint(run.job.lm)
    identity["guide"] = guide and [fingerprint(guide), guide.labels]
    return results.ResultsFile(output, identity, run.prompts, overwrite)


def _write(run: "Run", file: results.ResultsFile | None, as_json: bool) -> None:
    if file and file.done:
        print(f"{file.path} already holds {len(file.done)} of {len(run.prompts)} results", file=sys.stderr)
        if as_json:
            print(*file.done, sep="\n")
    for result in run.results(start=len(file.done) if file else 0):
        line = results.as_line(result)
        if file:
            file.append(line)
        if as_json or not file:
            text = result.whole if isinstance(result.prompt, str) else result.text
            print(line if as_json else text, flush=True)
