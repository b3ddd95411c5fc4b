"""A chat is a list of messages, such as {"role": "user", "content": "Name a fruit."}."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctgen.errors import CtgenError

Message = dict[str, Any]
EXAMPLE = '[{"role": "user", "content": "Name a fruit."}]'
ROLES = ("system", "user", "assistant", "tool")


def is_message(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def as_messages(chat: Any) -> list[Message]:
    """A checked copy of a list of messages, or of a single one."""
    messages = [chat] if isinstance(chat, Mapping) else chat
    if not isinstance(messages, Sequence) or not messages or not all(map(is_message, messages)):
        raise CtgenError(f"a prompt must be text, or messages such as {EXAMPLE}, not {chat!r:.60}")
    return [{**message, "role": _role(message["role"])} for message in messages]


def _role(typed: str) -> str:
    """Templates know "user" and not "User". A role that is special to one model stays as it is."""
    plain = typed.strip().casefold()
    return plain if plain in ROLES else typed


def as_chat(prompt: str | Sequence[Message], system: str | None = None) -> list[Message]:
    """Plain text becomes the user's message. `system` goes first, unless the chat has a system message."""
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    if system is None or messages[0]["role"] == "system":
        return messages
    return [{"role": "system", "content": system}, *messages]


def words_of_chat(messages: Sequence[Message]) -> str:
    """What the messages say, each on its own line."""
    return "".join(message["content"] + "\n" for message in messages)


def as_text(prompt: str | Sequence[Message]) -> str:
    """What stands before the new text, when a person or a judge reads a result."""
    return prompt if isinstance(prompt, str) else words_of_chat(prompt)
