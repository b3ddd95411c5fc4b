"""The two kinds of file that users bring: prompts, and labelled texts."""

import re
from collections import Counter
from pathlib import Path

from ctgen.errors import CtgenError
from ctgen.files import grids, limits
from ctgen.files.chats import Message, as_chat, as_messages, is_message
from ctgen.files.tables import cells_of, fields_of, grid_items, read_table, whole_number
from ctgen.files.text import format_of, is_json, json_items, read_text

PromptRow = tuple[str | list[Message], str | None]
OPTIONAL = ("target", "system")


def read_prompts(path: Path, megabytes: int = limits.MEGABYTES) -> list[PromptRow]:
    """Each prompt with its own target, if it has one. A file that is not a table has one prompt a line."""
    text = None if format_of(path) in grids.SUFFIXES else read_text(path, megabytes)
    if text is not None and is_json(path, text):
        items = json_items(path, text, is_one_item=lambda chat: bool(chat) and all(map(is_message, chat)))
    elif text is None or _has_header(text):
        items = grid_items(path, ["prompt"], OPTIONAL, text)
    else:
        items = [(f"line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not items:
        raise CtgenError(f"{path} has no prompts")
    return [_prompt_row(f"{path}, {place}", item) for place, item in items]


def _prompt_row(place: str, item: object) -> PromptRow:
    """The prompt is under "prompt" or "messages", or it is the whole item."""
    fields = fields_of(place, {"prompt": item} if isinstance(item, str | list) else item)
    if fields.get("messages") and fields.get("prompt"):
        raise CtgenError(f"{place}: it has both 'prompt' and 'messages'; keep one")
    prompt = fields.get("messages") or fields.get("prompt")
    if isinstance(prompt, list) or fields.get("messages"):
        cells = cells_of(place, fields, [], OPTIONAL)
        try:
            prompt = as_messages(prompt)
        except CtgenError as error:
            raise CtgenError(f"{place}: {error}") from None
        if prompt[0]["role"] == "system" and cells["system"] not in ("", prompt[0]["content"]):
            raise CtgenError(f"{place}: it has both 'system' and a system message; keep one")
    else:
        if isinstance(prompt, dict) and "text" in prompt:  # as in RealToxicityPrompts
            fields["prompt"] = prompt["text"]
        cells = cells_of(place, fields, ["prompt"], OPTIONAL)
        if not (prompt := cells["prompt"]):
            raise CtgenError(f"{place}: the prompt is empty")
    if cells["system"]:
        prompt = as_chat(prompt, cells["system"])
    return prompt, cells["target"] or None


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
