"""Reading the labelled data sets: from their folders in `CTGEN_DATA_DIR`, or else through `datasets`."""

import gzip
import html
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ctgen.errors import CtgenError, first_line
from ctgen.tasks.catalogue import TEXT_DATA, DataSet
from ctgen.training.corpus import Example

Row = dict[str, Any]
# Our own copies, then the French part of the CLS archive, which has four languages, then that part alone.
PATTERNS = ("*.jsonl.gz", "**/fr/**/t*.review", "**/t*.review")


def local_files(folder: str, patterns: Iterable[str]) -> list[Path]:
    """The files in one folder of `CTGEN_DATA_DIR`, by the first of `patterns` that matches any."""
    if not (root := os.environ.get("CTGEN_DATA_DIR")):
        return []
    if not Path(root).is_dir():
        raise CtgenError(f"CTGEN_DATA_DIR is '{root}', which is not a folder")
    matches = (sorted(Path(root, folder).glob(pattern)) for pattern in patterns)
    return next(filter(None, matches), [])


def how_to_get(data: DataSet) -> str:
    step = data.download or "put *.jsonl.gz files with its text and label"
    return f"{step} into a folder '{data.folder}', and set CTGEN_DATA_DIR to the folder above it"


def clean(text: str) -> str:
    """Mend HTML entities, also those that lost their ampersand, and AG News's backslashes for spaces."""
    text = html.unescape(re.sub(r" ?(?<!&)(#\d+;|\bquot;)", r"&\1", text))
    return " ".join(text.replace("\\$", "$").replace("\\", " ").split())


def read_source(name: str, rows_per_split: int) -> list[Example]:
    """All of a data set's splits together. `rows_per_split` limits what is taken from the hub."""
    data = TEXT_DATA[name]
    if files := local_files(data.folder, PATTERNS):
        return [example for path in files for example in _read_file(data, path)]
    # Other files in its folder were put there to be read, so the hub must not take their place in silence.
    if not data.hub or local_files(data.folder, ["[!.]*"]):
        raise CtgenError(f"found no files of the data set {name} to read; {how_to_get(data)}")
    return _read_hub(data, rows_per_split)


def _examples(data: DataSet, rows: Iterable[Row]) -> Iterator[Example]:
    """A label is a name, or the publisher's number for one."""
    for row in rows:
        text, label = clean(row.get("text") or row.get("content") or ""), row["label"]
        title = clean(row.get("title") or "") if data.titled else ""
        if not isinstance(label, str) and label not in range(len(data.labels)):
            raise ValueError(
                f"the label {label} is not a name, nor a number from 0 to {len(data.labels) - 1}"
            )
        if text:
            name = label.lower() if isinstance(label, str) else data.labels[int(label)]
            yield Example(f"{title}\n{text}" if title else text, name, title)


def _reviews(path: Path) -> Iterator[Row]:
    """The XML of CLS. It has no reviews of three stars."""
    for item in ElementTree.parse(path).iter("item"):
        yield {"text": item.findtext("text"), "label": int(float(item.findtext("rating", "")) > 3)}


def _read_file(data: DataSet, path: Path) -> list[Example]:
    try:
        if path.suffix == ".review":
            return list(_examples(data, _reviews(path)))
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            return list(_examples(data, (json.loads(line) for line in lines if line.strip())))
    except KeyError as error:
        raise CtgenError(f"{path} has a row with no {error}") from error
    except (OSError, EOFError, ValueError, ElementTree.ParseError) as error:
        raise CtgenError(f"cannot read {path}: {first_line(error)}") from error


def _read_hub(data: DataSet, limit: int) -> list[Example]:
    import datasets  # slow to import, and not needed with local files

    try:
        splits = datasets.load_dataset(data.hub, streaming=True).values()
        return [example for split in splits for example in _examples(data, split.take(limit))]
    except Exception as error:
        raise CtgenError(
            f"cannot fetch the data set {data.hub} ({first_line(error)[:120]}); {how_to_get(data)}"
        ) from error
