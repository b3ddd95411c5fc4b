"""Getting the course to a student: the lessons into a folder of their own, and the models onto a stick."""

import json
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ctgen.errors import CtgenError, first_line
from ctgen.files import paths
from ctgen.files.safe import drafted
from ctgen.files.text import note

HUB_MODELS = (  # all that the lessons download
    "distilbert/distilgpt2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "openai-community/gpt2",
    "google-t5/t5-small",
    "sentence-transformers/all-MiniLM-L6-v2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "unitary/toxic-bert",
)
FOR_STUDENTS = ("*.ipynb", "*.md")  # and never solutions/answers.md
MODEL_FILES = ["*.json", "*.txt", "model.safetensors"]


def copy_lessons(folder: Path, solutions: bool) -> tuple[list[Path], list[Path]]:
    """Returns the files that were copied, and those that were left because the student's copy differs."""
    copied, kept = [], []
    for pattern in (*FOR_STUDENTS, "solutions/*.ipynb") if solutions else FOR_STUDENTS:
        for original in sorted(paths.NOTEBOOKS.glob(pattern)):
            copy = folder / original.relative_to(paths.NOTEBOOKS)
            copy.parent.mkdir(parents=True, exist_ok=True)
            try:
                with copy.open("xb") as file:
                    file.write(original.read_bytes())
                copied.append(copy)
            except FileExistsError:
                if not copy.is_file() or copy.read_bytes() != original.read_bytes():
                    kept.append(copy)
    return copied, kept


def stamp_lessons(folder: Path, address: str) -> list[Path]:
    """Set REPOSITORY in the first code cell of each lesson under `folder`. Returns those lessons."""
    stamped, line = [], re.compile(r'^REPOSITORY = "(\\.|[^"\\])*"', re.MULTILINE)
    for path in sorted(folder.rglob("*.ipynb")):
        try:
            book = json.loads(path.read_text(encoding="utf-8-sig"))
            cell = next(cell for cell in book["cells"] if line.search("".join(cell["source"])))
        except (ValueError, KeyError, TypeError, StopIteration):
            continue  # not one of our lessons
        source = line.sub(lambda _: f"REPOSITORY = {json.dumps(address)}", "".join(cell["source"]), 1)
        cell["source"] = source.splitlines(keepends=True)
        with drafted(path) as draft:
            draft.write_text(json.dumps(book, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
        stamped.append(path)
    if not stamped:
        raise CtgenError(
            f"there are no lessons in {folder}; `ctgen course {folder} --no-launch` copies them there"
        )
    return stamped


def _fill(folder: Path, write: Callable[[Path], object]) -> None:
    """A model's folder gets its name only when it is whole."""
    if not folder.is_dir():
        with drafted(folder) as draft:
            write(draft)


def fetch_models(root: Path | None) -> list[Path]:
    """Plain files with no links, so that any stick can hold them."""
    import huggingface_hub

    def download(hub_id: str, draft: Path) -> None:
        draft.mkdir(parents=True, exist_ok=True)
        try:
            huggingface_hub.snapshot_download(
                hub_id, local_dir=draft, allow_patterns=MODEL_FILES, ignore_patterns="*/*"
            )
        except Exception as error:
            raise CtgenError(f"cannot fetch {hub_id}: {first_line(error)[:200]}") from error
        if not (draft / "model.safetensors").is_file():  # offline, the client returns what it finds
            raise CtgenError(f"cannot fetch {hub_id}: is huggingface.co reachable?")
        shutil.rmtree(draft / ".cache", ignore_errors=True)  # the hub client's notes on the download

    for hub_id in HUB_MODELS:
        _fill(paths.carried(hub_id, root), partial(download, hub_id))
    return [paths.carried(hub_id, root) for hub_id in HUB_MODELS]


def install_models(root: Path) -> None:
    """Copy what `fetch_models` wrote into the user's cache, where the loaders look first."""
    found = [hub_id for hub_id in HUB_MODELS if (paths.carried(hub_id, root) / "model.safetensors").is_file()]
    if not found:
        raise CtgenError(f"{root} has no copy of the models; make one with `ctgen fetch DIR`")
    for hub_id in HUB_MODELS:
        if hub_id in found:
            _fill(paths.carried(hub_id), partial(shutil.copytree, paths.carried(hub_id, root)))
        else:
            note(root, f"it has no copy of {hub_id}, so a lesson that needs it will download it")
