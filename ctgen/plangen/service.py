"""The generator as a black-box LM: token ids in, the likeliest next tokens out.

The prompt is only a number, such as "3:". The record and the plan that it stands for stay on this side,
as does everything about encoders, so the methods of ctgen steer the generator as they would any API.
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from ctgen.backend.seq2seq import Decoding
from ctgen.plangen.generator import Generator, room_for

TOP = 10
Prefix = tuple[int, ...]  # the number of a source, then the tokens written so far


class Service:
    """Each prefix costs one step of the decoder, once: its answer, keys and values are kept."""

    def __init__(self, generator: Generator, sources: Sequence[Sequence[int]]) -> None:
        self.generator, self.tokenizer = generator, generator.tokenizer
        self.prompts = [f"{number}:" for number in range(len(sources))]
        self.numbers = {tuple(self.tokenizer.encode(prompt)): i for i, prompt in enumerate(self.prompts)}
        self.room = [room_for(source) for source in sources]
        self.answers: dict[Prefix, dict[int, float]] = {}
        self.own: dict[Prefix, Tensor] = {}  # the keys and values of the prefix's last token
        with torch.no_grad():
            self.begun, logits = generator.begin(sources)
        self._keep([(number,) for number in range(len(sources))], logits, self.begun)

    def __call__(self, texts: list[list[int]]) -> list[dict[int, float]]:
        prefixes = []
        for text in texts:
            cut = text.index(self.tokenizer.eos_token_id) + 1  # the prompt ends with one
            prefixes.append((self.numbers[tuple(text[:cut])], *text[cut:]))
        self._compute([prefix for prefix in prefixes if len(prefix) < self.room[prefix[0]]])
        # A text that has used up its room must end, whatever the room of the others in its batch.
        return [self.answers.get(prefix, {self.tokenizer.eos_token_id: 0.0}) for prefix in prefixes]

    def _compute(self, prefixes: Sequence[Prefix]) -> None:
        missing = {prefix for prefix in prefixes if prefix not in self.answers}
        if new := sorted(missing, key=lambda prefix: (len(prefix), prefix)):
            self._compute([prefix[:-1] for prefix in new])
            # T5's positions are relative, so left padding is harmless. Other models go length by length.
            ragged = hasattr(self.generator.model.config, "relative_attention_num_buckets")
            for _, group in groupby(new, key=lambda prefix: ragged or len(prefix)):
                self._step(list(group))

    @torch.no_grad()
    def _step(self, prefixes: list[Prefix]) -> None:
        histories = [[self.own[prefix[:end]] for end in range(1, len(prefix))] for prefix in prefixes]
        decoding = self.begun.branch([prefix[0] for prefix in prefixes], histories)
        logits = decoding.step([prefix[-1] for prefix in prefixes])
        self._keep(prefixes, logits, decoding)

    def _keep(self, prefixes: Sequence[Prefix], logits: Tensor, decoding: Decoding) -> None:
        best = logits[:, : self.generator.vocab_size].log_softmax(1).topk(TOP)
        rows = zip(prefixes, best.indices.tolist(), best.values.tolist(), strict=True)
        for prefix, tokens, log_probs in rows:
            self.answers[prefix] = dict(zip(tokens, log_probs, strict=True))
        self.own.update(zip(prefixes, decoding.newest(), strict=True))
