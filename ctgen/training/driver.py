"""Trains the parts of a recipe into one folder. A finished part is not trained again, so any run resumes."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError

from ctgen.errors import CtgenError, check_choice, first_line
from ctgen.files import folders, paths
from ctgen.files.resuming import UNKNOWN, Fingerprint, check_resumable
from ctgen.files.safe import only_writer
from ctgen.tasks.catalogue import DataSet
from ctgen.training import cards
from ctgen.training.job import Manifest
from ctgen.training.loop import CHECKPOINT

LOCK = "train.lock"


@dataclass(frozen=True)
class Part:
    train: Callable[[Path], Manifest]  # writes the weights into a folder, and says how to read them
    score: Callable[[Path], Manifest]  # of the model as it was saved, on held-out texts
    starts_from: str | None = None  # for its card, like `note`
    needs: str | None = None  # an earlier part
    note: str | None = None


def train_parts(
    root: Path, recipe: dict[str, Part], wanted: Sequence[str], identity: Manifest, origin: Manifest
) -> None:
    """Train the `wanted` parts and those that they need, or else all.

    `identity` is what a resumed run may not change: its data, settings and seed. `origin` goes on the cards.
    """
    names = _with_needs(recipe, wanted)
    with claimed(root, identity):
        for name in names:
            torch.manual_seed(identity["seed"])
            try:
                finish_part(root / name, recipe[name], origin)
            except SafetensorError as error:  # a full disk, for one
                raise CtgenError(f"cannot use the weights in {root / name}: {first_line(error)}") from error
        finished = all((root / name / folders.MANIFEST).exists() for name in recipe)
        folders.write_manifest(root, {**identity, "finished": finished}, folders.TASK_FILE)


def _with_needs(recipe: dict[str, Part], wanted: Sequence[str]) -> list[str]:
    for name in wanted:
        check_choice("part", name, recipe)
    needed: set[str | None] = set(wanted or recipe)
    for name in reversed(recipe):
        if name in needed:
            needed.add(recipe[name].needs)
    return [name for name in recipe if name in needed]


@contextmanager
def claimed(root: Path, identity: Manifest) -> Iterator[list[str]]:
    """Make `root` this run's alone, unless it holds something else.

    Gives the names of the models in `identity` that are unknown. The caller must do their work again.
    """
    # A run that was killed as it began leaves only its lock, and perhaps a draft of the task file.
    others = (path for path in root.glob("*") if path.name != LOCK and path.suffix != ".draft")
    if root.is_file() or (any(others) and not (root / folders.TASK_FILE).is_file()):
        raise CtgenError(f"{root} exists and is not a ctgen training folder; choose another --output")
    root.mkdir(parents=True, exist_ok=True)
    with only_writer(root / LOCK, root):
        if not (root / folders.TASK_FILE).is_file():
            folders.write_manifest(root, identity, folders.TASK_FILE)
        stored = folders.read_manifest(root, folders.TASK_FILE)
        unknown = [name for name in identity if _was_unknown(stored.get(name), identity[name])]
        unchecked = dict.fromkeys([*unknown, "finished", "format"])
        check_resumable(stored | unchecked, identity | unchecked, root, "choose another --output")
        if unknown:
            folders.write_manifest(root, stored | dict.fromkeys(unknown, UNKNOWN), folders.TASK_FILE)
        yield unknown


def _was_unknown(stored: object, mark: object) -> bool:
    """Older runs hold a function's scores on a few prompts, or the hash of the weights beside it."""
    if not isinstance(mark, Fingerprint):
        return False
    return stored == UNKNOWN or isinstance(stored, list) or (not mark.known and stored == mark.sampled)


def drop_checkpoints(folder: Path) -> None:
    """With any draft that a kill left."""
    for checkpoint in folder.glob(f"{Path(CHECKPOINT).stem}.*"):
        checkpoint.unlink()


def finish_part(folder: Path, part: Part, origin: Manifest) -> None:
    """Train and score one part. Each step is skipped if its manifest shows that it was done."""
    if not (folder / folders.MANIFEST).exists():
        folder.mkdir(exist_ok=True)
        for_card = origin | {"starts_from": part.starts_from, "note": part.note}
        folders.write_manifest(folder, part.train(folder) | for_card)
    drop_checkpoints(folder)
    manifest = origin | folders.read_manifest(folder)
    if "held_out" not in manifest:
        manifest["held_out"] = part.score(folder)
        cards.write_card(folder, manifest)
        folders.write_manifest(folder, manifest)
    print(f"{folder.name}: {cards.summary(manifest)}", file=sys.stderr)


def origin_of(name: str, data: DataSet, **flags: object) -> Manifest:
    """What a card says of where its model came from. The command has only the flags that are set."""
    options = [f"--{flag} {value}" for flag, value in flags.items() if value]
    return {"data": data.credit, "terms": data.terms, "command": " ".join(["ctgen train", name, *options])}


def cache_folder(name: str, preset: str = "small") -> Path:
    """Where a data set's models go when no output is given."""
    return paths.user_cache() / (name if preset == "small" else f"{name}-{preset}")


def anchored(source: str | None) -> str | None:
    """A hub id as it is. A folder gets its full path, so that a manifest finds it from anywhere."""
    return os.path.abspath(source) if source and Path(source).is_dir() else source
