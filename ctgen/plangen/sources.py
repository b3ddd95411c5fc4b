"""WebNLG and ToTTo, from the folder in `CTGEN_DATA_DIR`: the original files, or JSON Lines copies of them.

Their hub entries are scripts, which `datasets` no longer runs.
"""

from itertools import product
from pathlib import Path

from ctgen.errors import CtgenError
from ctgen.plangen.reading import read_records
from ctgen.plangen.records import Record
from ctgen.tasks.catalogue import PLANGEN_DATA
from ctgen.training.sources import how_to_get, local_files

ENRICHED = "webnlg_enriched"
LAYOUTS = (
    "{}.jsonl",
    "{}.jsonl.gz",
    "totto_{}_data.jsonl",
    "totto_{}_data.jsonl.gz",
    "totto_data/totto_{}_data.jsonl",
    "{}/**/testdata_with_lex.xml",  # the other file in WebNLG's test folder repeats a part of this one
    "{}/**/*.xml",
)


def files_of(name: str, split: str) -> list[Path]:
    """The publishers call the validation split "dev"."""
    words = (split, "dev") if split == "validation" else (split,)
    return local_files(name, [layout.format(word) for word, layout in product(words, LAYOUTS)])


def read_split(name: str, split: str) -> list[Record]:
    """The records that have references."""
    if not (files := files_of(name, split)):
        remedy = f"; {how_to_get(PLANGEN_DATA[name])}" if name in PLANGEN_DATA else " in CTGEN_DATA_DIR"
        raise CtgenError(f"no {split} split of {name}{remedy}")
    if not (records := [record for path in files for record in read_records(path) if record.references]):
        raise CtgenError(f"{files[0]} has no references")
    return records
