"""`ctgen train`"""

from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Annotated

import ctgen
from ctgen.cli.flags import DeviceFlag, argument, flag
from ctgen.files.inputs import read_labelled
from ctgen.tasks.catalogue import PLANGEN_DATA, TASK_SPECS

NAMES = ", ".join([*TASK_SPECS, *PLANGEN_DATA])


def train(
    source: Annotated[str, argument("TASK|FILE", f"{NAMES}, or a file with text and label columns.")],
    output: Annotated[Path | None, flag("The folder to train into. It then serves as --task.")] = None,
    preset: Annotated[
        str | None, flag("small, paper or head. [default: small for a task, head for a file]")
    ] = None,
    part: Annotated[list[str] | None, flag("Train only this part. May be repeated.")] = None,
    lm: Annotated[str | None, flag("head, paper, PlanGen: the pretrained LM to start from.")] = None,
    classifier: Annotated[str | None, flag("paper, PlanGen: the pretrained encoder to start from.")] = None,
    seed: Annotated[int, flag("For initial weights and the order of batches.")] = 0,
    device: DeviceFlag = None,
) -> None:
    """Train a task's LM, guides and oracles, or PlanGen. The same command resumes an interrupted run."""
    if source not in TASK_SPECS and source not in PLANGEN_DATA and Path(source).is_file():
        with redirect_stderr(StringIO()):  # its notes are printed when the training reads it
            read_labelled(Path(source))  # a bad file is refused before the slow imports

    from ctgen.backend.devices import keep_freed_memory

    keep_freed_memory()
    options = {"lm": lm, "classifier": classifier, "seed": seed, "device": device, "parts": part or ()}
    if source in PLANGEN_DATA:
        print(ctgen.train_plangen(source, output, preset=preset or "small", **options))
    else:
        print(ctgen.train(source, output, preset=preset, **options))
