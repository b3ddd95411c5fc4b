"""The two kinds of file that users bring: prompts, and labelled texts."""

from collections import Counter
from pathlib import Path

from ctgen.errors import CtgenError
from ctgen.files.tables import read_table, read_text

TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_prompts(path: Path) -> list[tuple[str, str | None]]:
    """Each prompt with its own target, if it has one. A file that is not a table has one prompt a line."""
    prompts: list[tuple[str, str | None]] = []
    if path.suffix.lower() in TABLES:
        for line, row in read_table(path, ["prompt"], ["target"]):
            if not row["prompt"]:
                raise CtgenError(f"{path}, line {line}: the prompt is empty")
            prompts.append((row["prompt"], row["target"] or None))
    else:
        prompts = [(line.strip(), None) for line in read_text(path).split("\n") if line.strip()]
    if not prompts:
        raise CtgenError(f"{path} has no prompts")
    return prompts


def read_labelled(path: Path) -> list[tuple[str, str]]:
    """Texts and labels. Labels that differ only in case are one label, in its commonest spelling."""
    rows = read_table(path, ["text", "label"])
    for column in ("label", "text"):
        if lines := [line for line, row in rows if not row[column]]:
            raise CtgenError(
                f"{path}: the {column} is missing in {len(lines)} row(s), first on line {lines[0]}"
            )
    spelling: dict[str, str] = {}
    for label, _ in Counter(row["label"] for _, row in rows).most_common():
        spelling.setdefault(label.casefold(), label)
    return [(row["text"], spelling[row["label"].casefold()]) for _, row in rows]
