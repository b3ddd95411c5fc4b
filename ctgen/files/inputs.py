"""The two kinds of file that users bring: prompts, and labelled texts."""

import re
from collections import Counter
from pathlib import Path

from ctgen.errors import CtgenError
from ctgen.files import grids, limits
from ctgen.files.chats import Message, as_messages
from ctgen.files.tables import JSON, cells_of, read_table, whole_number
from ctgen.files.text import json_items, read_text

PromptRow = tuple[str | list[Message], str | None]


def read_prompts(path: Path, megabytes: int = limits.MEGABYTES) -> list[PromptRow]:
    """Each prompt with its own target, if it has one. A file that is not a table has one prompt a line."""
    text = None if path.suffix.lower() in grids.SUFFIXES else read_text(path, megabytes)
    prompts: list[PromptRow] = []
    if text is not None and path.suffix.lower() in JSON:
        prompts = [_json_prompt(path, place, item) for place, item in json_items(path, text)]
    elif text is None or _has_header(text):
        prompts = [_plain_prompt(path, *row) for row in read_table(path, ["prompt"], ["target"], text)]
    else:
        for number, line in enumerate(text.split("\n"), 1):
            limits.check_text(f"{path}, line {number}: the prompt", line)
            if line.strip():
                prompts.append((line.strip(), None))
    if not prompts:
        raise CtgenError(f"{path} has no prompts")
    return prompts


def _plain_prompt(path: Path, place: str, cells: dict[str, str]) -> PromptRow:
    if not cells["prompt"]:
        raise CtgenError(f"{path}, {place}: the prompt is empty")
    return cells["prompt"], cells["target"] or None


def _json_prompt(path: Path, place: str, item: object) -> PromptRow:
    """A chat is under "messages" or "prompt", or it is the whole item."""
    named = dict(zip(grids.names(item), item.values(), strict=True)) if isinstance(item, dict) else {}
    if named.get("messages") and named.get("prompt"):
        raise CtgenError(f"{path}, {place}: it has both 'prompt' and 'messages'; keep one")
    prompt = named.get("messages") or named.get("prompt", item)
    if isinstance(prompt, list) or named.get("messages"):
        try:
            messages = as_messages(prompt)
        except CtgenError as error:
            raise CtgenError(f"{path}, {place}: {error}") from None
        return messages, cells_of(path, place, named, [], ["target"])["target"] or None
    if "prompt" in named and isinstance(prompt, dict) and "text" in prompt:  # as in RealToxicityPrompts
        item = named | {"prompt": prompt["text"]}
    return _plain_prompt(path, place, cells_of(path, place, item, ["prompt"], ["prompt", "target"]))


def _has_header(text: str) -> bool:
    """Excel saves a table as .txt too. A line such as "Prompt, friendly service" is not its header."""
    top = text[: limits.CHARACTERS].split("\n")[: grids.TOP]
    names_both = any({"prompt", "target"} <= set(grids.names(re.split("[,;\t|]", line))) for line in top)
    return names_both or "prompt" in grids.names(top[0].split("\t"))


def read_labelled(path: Path) -> list[tuple[str, str]]:
    """Texts and labels. Yes and yes are one label, in its commonest spelling, and so are 1 and 1.0."""
    rows = read_table(path, ["text", "label"])
    for column in ("label", "text"):
        if places := [place for place, cells in rows if not cells[column]]:
            raise CtgenError(f"{path}: the {column} is missing in {len(places)} row(s), first on {places[0]}")
    counts = Counter(cells["label"] for _, cells in rows)
    spelling: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (len(label), -counts[label])):
        spelling.setdefault(whole_number(label).casefold(), label)
    return [(cells["text"], spelling[whole_number(cells["label"]).casefold()]) for _, cells in rows]
