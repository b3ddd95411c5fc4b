"""A task is a folder of models trained on one data set. This finds such folders and loads their parts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ctgen.backend.devices import Device
from ctgen.errors import CtgenError
from ctgen.files import folders, paths
from ctgen.files.folders import TASK_FILE
from ctgen.loading import load_guide, load_lm
from ctgen.models.guide import Guide
from ctgen.models.transformer import TransformerLM
from ctgen.tasks.catalogue import TASK_SPECS

TASKS = tuple(TASK_SPECS)
PARTS = ("lm", "guide", "oracle", "oracle-lm", "head", "cc-lm", "cc-lm-classloss")


@dataclass(frozen=True)
class Task:
    name: str
    folder: Path
    manifest: dict[str, Any]
    device: Device = None
    dtype: str = "float32"

    def has(self, part: str) -> bool:
        return (self.folder / part / folders.MANIFEST).is_file()

    def source(self, part: str) -> str:
        """The hub id or folder that holds `part`."""
        frozen = self.manifest.get("frozen_lm")
        if frozen and part in ("lm", "guide"):
            return frozen if part == "lm" else self.source("head")
        if self.has(part):
            return str(self.folder / part)
        if frozen and self.has("head"):
            remedy = (
                "it has only a head on a pretrained LM, and `ctgen train FILE --preset small` makes the rest"
            )
        elif self.name in TASKS:
            remedy = f"run `ctgen train {self.name}`"
        else:
            remedy = "run its `ctgen train` command again to finish it"
        raise CtgenError(f"task '{self.name}' has no {part}; {remedy}")

    def lm(self, part: str = "lm") -> TransformerLM:
        """The task's "lm" or its "oracle-lm"."""
        return load_lm(self.source(part), device=self.device, dtype=self.dtype)

    def guide(self, part: str = "guide") -> Guide:
        """The task's "guide", "head", "cc-lm", "cc-lm-classloss" or "oracle"."""
        guide = load_guide(self.source(part), device=self.device, dtype=self.dtype)
        guide.name = f"the {part} of task '{self.name}'"
        return guide


def load_task(source: str | Path, *, device: Device = None, dtype: str = "float32") -> Task:
    """A task by name or folder. A name means your own finished training if there is one, else what ships."""
    name = str(source)
    places = [Path(source)]
    if name in TASKS:
        places = [paths.user_cache() / name, paths.MODELS / name, *places]
    found = [
        Task(name, folder, folders.read_manifest(folder, TASK_FILE), device, dtype)
        for folder in places
        if (folder / TASK_FILE).is_file()
    ]
    if not found and name in TASKS:
        raise CtgenError(f"the models of task '{name}' do not ship with ctgen; run `ctgen train {name}` once")
    if not found:
        raise CtgenError(
            f"unknown task '{name}'; choose from {', '.join(TASKS)}, or a folder from `ctgen train`"
        )
    usable = (task for task in found if task.manifest.get("finished") or task.folder == paths.MODELS / name)
    return next(usable, found[0])
