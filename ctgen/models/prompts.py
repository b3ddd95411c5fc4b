"""How a prompt becomes tokens. A prompt is plain text to continue, or a chat to reply to."""

from collections.abc import Mapping, Sequence
from typing import Any

from ctgen.errors import CtgenError
from ctgen.files import limits
from ctgen.files.chats import as_messages, words_of_chat
from ctgen.models.lm import LanguageModel
from ctgen.models.origin import Prompt

AnyPrompt = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]


def encode_prompt(lm: LanguageModel, given: AnyPrompt) -> Prompt:
    """Spaces at the end of plain text are left out.

    Most tokens begin with their space, so after a lone space an LM expects a rare piece of a word.
    """
    if not isinstance(given, str):
        messages = as_messages(given)
        limits.check_text("the prompt", text := words_of_chat(messages))
        return Prompt(lm.encode_chat(messages), text, messages, templated=True, reads="reply")
    limits.check_text("the prompt", given)
    if lm.is_templated(given):
        return Prompt(lm.encode(given), given, templated=True)
    if tokens := lm.encode(given.rstrip(" ")):
        return Prompt(tokens, given)
    if lm.start_token is None:
        raise CtgenError(f"the prompt is empty, and {lm.name} has no start token to begin from")
    return Prompt([lm.start_token], given)
