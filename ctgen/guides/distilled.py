"""A guide distilled from another: a small head that predicts the other's score for the *finished* text.

It reads the hidden states of the LM, so it costs little more than the LM's own step. It makes two estimates
of P(c | text so far), the quantity of lesson 02: V for the text itself, and Q for the text with each token of
the vocabulary added. The ideas are from Mudgal et al. (2024) and Troshin et al. (2025).
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from ctgen.errors import CtgenError
from ctgen.guides.states import StateGuide
from ctgen.models.guide import NextScorer, Scorer
from ctgen.models.lm import LanguageModel, Reader
from ctgen.models.texts import Texts

RANK = 16  # of the part of Q that depends on both the text and the token
WORD_SCALE = 0.1  # slows the learning of a token's own weight, so that a token seen once counts for little


def features_of(states: Tensor, pooled: Tensor) -> Tensor:
    """The last state of every prefix, and the mean of its `pooled` ones: [M, T, width] -> [M, T, F]."""
    counted = pooled[:, : states.shape[1], None]
    return torch.cat([states, (states * counted).cumsum(1) / counted.cumsum(1).clamp(min=1)], 2)


def standardised(embeddings: Tensor) -> Tensor:
    """[V, E], centred and scaled so that a row's length is about 1."""
    return (embeddings - embeddings.mean(0)) / ((embeddings.std(0) + 1e-6) * embeddings.shape[1] ** 0.5)


class ValueHead(nn.Module):
    """Logits of V and Q for each of L labels, from the LM's F features of a text and from its tokens.

    A small LM's states keep little of the words that it has read. So each token also has a weight of its own
    for each label, and the sum of those over a text is its *evidence*.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, features: int, vocabulary: int, embedding: int, labels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.words = nn.Parameter(torch.zeros(vocabulary, labels))
        self.value = nn.Linear(features, labels)
        self.base = nn.Linear(features, labels)  # the part of Q that is the same for every token
        self.text_factors = nn.Linear(features, labels * RANK)
        self.token_factors = nn.Linear(embedding, RANK, bias=False)
        self.token_bias = nn.Linear(embedding, labels, bias=False)  # the part that is the same in every text

    def evidence(self, tokens: Tensor, shown: Tensor) -> Tensor:
        """That of every prefix, from the tokens that are `shown`: [M, T] twice -> [M, T, L]."""
        return (nn.functional.embedding(tokens, self.words) * shown[..., None]).cumsum(1) * WORD_SCALE

    def of_text(self, features: Tensor, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """[..., F], [..., L] -> V [..., L], and the text's half of Q's dot product, [..., L, RANK + 2]."""
        x = (features - self.centre) / (self.spread * len(self.spread) ** 0.5)  # its length is about 1
        base = (self.base(x) + evidence)[..., None]
        factors = self.text_factors(x).unflatten(-1, (-1, RANK))
        return self.value(x) + evidence, torch.cat([factors, base, torch.ones_like(base)], -1)

    def of_token(self, tokens: Tensor, embeddings: Tensor) -> Tensor:
        """Tokens [...] and all the standardised embeddings [V, E] -> [..., L, RANK + 2]."""
        own, words = embeddings[tokens], nn.functional.embedding(tokens, self.words)
        bias = (self.token_bias(own) + words * WORD_SCALE)[..., None]
        factors = self.token_factors(own)[..., None, :].expand(*bias.shape[:-1], RANK)
        return torch.cat([factors, torch.ones_like(bias), bias], -1)


class DistilledGuide(StateGuide):
    """`exclusive` says that the teacher's labels compete, and `reads` is what the teacher was shown."""

    def __init__(
        self,
        backbone: LanguageModel,
        head: ValueHead,
        labels: Sequence[str],
        exclusive: bool,
        reads: str | None = None,
    ) -> None:
        self.reads = reads
        self.backbone, self.labels, self.exclusive = backbone, tuple(labels), exclusive
        self.head = head.requires_grad_(False).to(backbone.device)
        embeddings = standardised(backbone.embeddings())
        every_token = torch.arange(len(embeddings), device=backbone.device)
        self.tokens = self.head.of_token(every_token, embeddings).flatten(1).T.contiguous()
        self.cheap_rows = backbone.cheap_rows

    def parts(self) -> dict[str, Any]:
        head, settings = list(self.head.state_dict().values()), [self.labels, self.exclusive, self.reads]
        return {"backbone": self.backbone, "head": head, "settings": settings}

    def read(self, reader: Reader, texts: Texts) -> tuple[Tensor, Tensor]:
        """`ValueHead.of_text` for each whole text."""
        evidence = self.head.evidence(texts.tokens, texts.shown)[:, -1]
        return self.head.of_text(torch.cat(reader.last_and_mean_state(texts), 1), evidence)

    def from_states(self, reader: Reader, texts: Texts) -> Tensor:
        logits, _ = self.read(reader, texts)
        log_v = logsigmoid(logits)
        return log_v.log_softmax(1) if self.exclusive else log_v

    def open(self, reader: Reader) -> Scorer:
        if not self.sits_on(reader.lm):
            return super().open(reader)
        return self.row_by_row(reader, partial(self.from_states, reader), self.reads or "text")

    def open_next(self, reader: Reader) -> NextScorer | None:
        if not self.sits_on(reader.lm):
            return None

        def log_q(texts: Texts, targets: Tensor) -> Tensor:
            readings = texts.origin.reads if texts.origin else {"text"}
            if readings != {self.reads or "text"}:
                raise CtgenError(
                    f"{self.name} was distilled to read the {self.reads or 'whole text'}; "
                    "distill it again with the prompts and the --guide-reads that you use here"
                )
            of_text, labels = self.read(reader, texts)[1], len(self.labels)  # [M, L, RANK + 2]
            # Zeros for the other labels let one product serve rows with different targets.
            is_target = targets[:, None] % labels == torch.arange(labels, device=targets.device)
            signs = is_target * (1 - 2 * (targets[:, None] >= labels))  # 1 - σ(x) = σ(-x)
            return logsigmoid((of_text * signs[..., None]).flatten(1) @ self.tokens)

        return log_q
