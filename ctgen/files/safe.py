"""Writing that survives a kill or a second run: whole files, and one writer at a time."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ctgen.errors import CtgenError, first_line


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A full disk names no file, so add `path` to its error."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    except Exception as error:
        if "(os error" not in str(error):  # how safetensors and tokenizers, written in Rust, report one
            raise
        raise CtgenError(f"cannot write {path}: {first_line(error)}") from error


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Where to write a file or folder. It becomes `path` once whole, so that nobody reads half of it."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        with naming(path):
            yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with drafted(path) as draft:
        draft.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


@contextmanager
def only_writer(lock_file: Path, place: Path) -> Iterator[None]:
    """Refuse to go on while another run writes to `place`. A killed run holds no lock."""
    try:
        lock = FileLock(lock_file).acquire(timeout=1)
    except Timeout:
        raise CtgenError(f"another run is writing to {place}") from None
    with lock:
        yield
