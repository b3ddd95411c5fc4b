"""A language model behind llama.cpp's server or vLLM, read through its top log-probabilities."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from ctgen.backend.client import Client
from ctgen.backend.devices import Device
from ctgen.errors import CtgenError
from ctgen.files.chats import Message
from ctgen.models.blackbox import BlackBoxLM

TOP = 20  # tokens that we ask for; vLLM gives no more, unless it was started with --max-logprobs
IMPOSSIBLE = -9999  # vLLM's log-probability for that


class ServerLM(BlackBoxLM):
    """Without a `tokenizer`, llama.cpp tokenizes for us, and vLLM names the one to load."""

    default_batch_size = 1  # so that a text is handed over as soon as it is finished

    def __init__(
        self, url: str, tokenizer: Any, load_tokenizer: Callable[[str], Any], device: Device
    ) -> None:
        self.client = Client(url)
        card = self._card()
        self.name, self.llama_cpp = card["id"], card.get("owned_by") == "llamacpp"
        limit = card.get("max_model_len")
        if self.llama_cpp:
            facts = self.client.ask("/props")
            limit = facts["default_generation_settings"]["n_ctx"]
            tokenizer = tokenizer or ServerTokenizer(self.client, facts, card["meta"]["n_vocab"])
        elif tokenizer is None:
            try:
                tokenizer = load_tokenizer(card.get("root") or self.name)
            except CtgenError as error:
                raise CtgenError(f"give the tokenizer of the server's model: {error}") from error
        super().__init__(self._top_log_probs, tokenizer, max_length=limit, device=device)
        self.end_tokens = getattr(tokenizer, "end_tokens", self.end_tokens)
        self.request: dict[str, Any] = {
            "model": self.name,
            "max_tokens": 1,
            "temperature": 0,
            "logprobs": TOP,
        }
        if self.llama_cpp:
            # It fails if the token that it draws is half a character. The bias does not change the list.
            self.request["logit_bias"] = {str(self.encode("a")[-1]): 100}
        else:
            self.request["return_tokens_as_token_ids"] = True

    def _card(self) -> dict[str, Any]:
        match self.client.ask("/v1/models"):
            case {"data": [{"id": str()} as card, *_]}:
                return card
        raise CtgenError(f"the server at {self.client.root} lists no model")

    def parts(self) -> dict[str, Any]:
        """All that the server shows of the model that it has now, for `fingerprint`. It shows no weights."""
        card = self._card()
        shown = {name: card.get(name) for name in ("id", "root", "parent")}
        if self.llama_cpp:
            facts = self.client.ask("/props")
            shown |= {name: facts.get(name) for name in ("model_path", "chat_template")}
            shown |= {name: card["meta"].get(name) for name in ("n_vocab", "n_embd", "n_params", "size")}
        is_local = not isinstance(self.tokenizer, ServerTokenizer)
        return shown | {"tokenizer": self.tokenizer if is_local else None, "end tokens": self.end_tokens}

    def _top_log_probs(self, texts: list[list[int]]) -> list[dict[int, float]]:
        answer = self.client.ask("/v1/completions", {**self.request, "prompt": texts})
        try:
            choices = sorted(answer["choices"], key=lambda choice: choice["index"])
            return [self._listed(choice["logprobs"]) for choice in choices]
        except (LookupError, TypeError, ValueError, AttributeError):
            problem = "gives no log-probabilities with token ids, as llama.cpp's server and vLLM do"
            raise CtgenError(f"the server at {self.client.root} {problem}") from None

    def _listed(self, found: Any) -> dict[int, float]:
        if self.llama_cpp:
            pairs = [(each["id"], each["logprob"]) for each in found["content"][0]["top_logprobs"]]
        else:
            pairs = [(int(name.split("token_id:")[1]), p) for name, p in found["top_logprobs"][0].items()]
        return {
            token: p for token, p in pairs if token < self.vocab_size and p is not None and p > IMPOSSIBLE
        }


class ServerTokenizer:
    """What `TokenizedLM` needs of a tokenizer, from llama.cpp's own endpoints."""

    def __init__(self, client: Client, facts: dict[str, Any], size: int) -> None:
        self.client, self.size, self.chat_template = client, size, facts.get("chat_template")
        self._text = lru_cache(4096)(lambda tokens: client.ask("/detokenize", {"tokens": tokens})["content"])
        self.bos_token_id, self.eos_token_id = (
            next(iter(self._tokens(facts.get(name, ""))), None) for name in ("bos_token", "eos_token")
        )
        # The server lists no special tokens. We find those that matter in a chat of three turns.
        chat = [{"role": role, "content": f"{role} 1"} for role in ("user", "assistant", "user")]
        text = self.apply_chat_template(chat) if self.chat_template else ""
        marks = [facts.get("bos_token", ""), facts.get("eos_token", ""), text]
        self.added_tokens_decoder = {
            token: SimpleNamespace(content=self._text((token,)))
            for token in set(self._tokens("".join(marks)))
            if self._tokens(self._text((token,)), special=False) != self._tokens(self._text((token,)))
        }
        after_reply = [
            t for t in self._tokens(text.partition("assistant 1")[2]) if t in self.added_tokens_decoder
        ]
        self.end_tokens = tuple(token for token in {self.eos_token_id, *after_reply[:1]} if token is not None)

    def _tokens(self, text: str, special: bool = True, start: bool = False) -> list[int]:
        return self.client.ask(
            "/tokenize", {"content": text, "parse_special": special, "add_special": start}
        )["tokens"]

    def get_vocab(self) -> dict[str, int]:
        return {f"token {i}": i for i in range(self.size)}

    def encode(self, text: str, add_special_tokens: bool = True, **_: bool) -> list[int]:
        return self._tokens(text, start=add_special_tokens)

    def decode(self, tokens: Sequence[int], **_: bool) -> str:
        return self._text(tuple(token for token in tokens if token not in self.added_tokens_decoder))

    def apply_chat_template(self, messages: Sequence[Message], **_: bool) -> str:
        """The server leaves out a start token that its tokenizer would add, so we put it back."""
        start = self._text(tuple(self._tokens("", start=True)[:1]))
        return start + self.client.ask("/apply-template", {"messages": messages})["prompt"].removeprefix(
            start
        )
