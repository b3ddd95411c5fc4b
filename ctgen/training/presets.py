"""The presets of `ctgen train`. The small one differs from task to task, and is in `catalogue.py`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError, check_choice
from ctgen.files import folders
from ctgen.files.folders import TASK_FILE
from ctgen.loading import DEFAULT_LM
from ctgen.tasks.catalogue import TASK_SPECS, Preset, Schedule, TaskSpec

PRESETS = ("small", "paper", "head")

_SMALL = {name: spec.small for name, spec in TASK_SPECS.items()}
_PAPER = Preset(
    lm=Schedule(3, 5e-5, 4096, 0.01),
    cc_lm=Schedule(3, 5e-5, 2048, 0.01),
    guide=Schedule(3, 2e-5, 4096, 0.01),
    rows_per_split=200_000,
)
# For heads and adapters on a frozen LM. Adapters use the `cc_lm` schedule alone.
_ADAPTER = Schedule(1, 1.5e-3, 320, 0.0)
FROZEN = Preset(_ADAPTER, _ADAPTER, _ADAPTER, context=96, pretrained_lm=DEFAULT_LM)


def preset_for(task: str | None, name: str, lm: str | None = None, classifier: str | None = None) -> Preset:
    """`task` is None for a user's file. `lm` and `classifier` replace the pretrained starting points."""
    check_choice("preset", name, PRESETS)
    if classifier and name != "paper":
        raise CtgenError("--classifier goes with --preset paper")
    if name == "head":
        return replace(FROZEN, pretrained_lm=lm or FROZEN.pretrained_lm)
    if name == "paper":
        spec = TASK_SPECS[task] if task else TaskSpec  # a file takes the defaults, which are English
        return replace(
            _PAPER,
            pretrained_lm=lm or spec.paper_lm,
            pretrained_classifier=classifier or spec.paper_classifier,
        )
    if lm:
        raise CtgenError("the small preset trains from scratch; --lm goes with --preset head or paper")
    return _SMALL[task or "cls"]  # a file trains as the smallest data set does


def with_schedules_of(folder: Path, preset: Preset) -> Preset:
    """A run keeps the schedules that it began with, though a later release may have changed the preset's."""
    if not (folder / TASK_FILE).is_file():
        return preset
    stored = folders.read_manifest(folder, TASK_FILE).get("settings", {})
    try:
        began: dict[str, Any] = {name: Schedule(**stored[name]) for name in ("lm", "cc_lm", "guide")}
        # The earliest folders name neither of these two, and were trained without them.
        began["class_loss"] = stored.get("class_loss") and Schedule(**stored["class_loss"])
        return replace(preset, **began, reminder=stored.get("reminder", False))
    except (KeyError, TypeError):  # the folder is of another kind, and the driver will refuse it
        return preset
