"""`ctgen distill`"""

from pathlib import Path
from typing import Annotated

import ctgen
from ctgen.cli.choices import load_models
from ctgen.cli.flags import flag
from ctgen.cli.generate import Chat, GuideReads, System, as_asked
from ctgen.errors import CtgenError
from ctgen.files import paths
from ctgen.files.inputs import read_prompts


def distill(
    output: Annotated[Path, flag("The folder to write. It then serves as --guide.")],
    guide: Annotated[str | None, flag("The guide to learn from: a hub id, folder or name.")] = None,
    lm: Annotated[str | None, flag("The causal LM that you will steer. [default: distilgpt2]")] = None,
    task: Annotated[str | None, flag("Take the LM and the guide from this task or folder.")] = None,
    labels: Annotated[str | None, flag("A,B,...: names for the guide's labels.")] = None,
    prompts: Annotated[Path | None, flag("Prompts like those you will use. [default: English ones]")] = None,
    chat: Chat = False,
    system: System = None,
    guide_reads: GuideReads = None,
    samples: Annotated[int, flag("Texts to sample and judge.")] = 4096,
    max_new_tokens: Annotated[int, flag("The length of a sample.")] = 20,
    seed: Annotated[int, flag("For the samples and the fit.")] = 0,
    device: Annotated[str | None, flag("cpu, cuda, cuda:N or mps. [default: cuda if present]")] = None,
) -> None:
    """Turn any guide into one that costs almost nothing. The same command resumes an interrupted run."""
    if not guide and not task:
        raise CtgenError("give the guide to learn from, with --guide or --task")
    shipped = paths.shipped_prompts("questions_practice" if chat or system is not None else "starts")
    texts = as_asked([text for text, _ in read_prompts(prompts)] if prompts else shipped, chat, system)

    from ctgen.backend.devices import keep_freed_memory

    keep_freed_memory()
    model, teacher = load_models("ppl-mcts", lm, [guide] if guide else [], labels, task, False, device=device)
    ctgen.distill(
        model,
        teacher,
        texts,
        output,
        samples=samples,
        max_new_tokens=max_new_tokens,
        guide_reads=guide_reads,
        seed=seed,
    )
    print(output)
