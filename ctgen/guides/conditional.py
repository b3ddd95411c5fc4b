"""A class-conditional LM: it reads a control code, then writes text of that class.

By Bayes' rule it is also a classifier, and so a guide: a text belongs to the class under whose code it is
likeliest. There are two kinds of code:
- one for each label, such as "positive";
- "true" or "false" before a topic word. Each topic is then a question of its own, answered in two passes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ctgen.errors import CtgenError
from ctgen.models.guide import Guide
from ctgen.models.texts import Texts
from ctgen.models.transformer import TransformerLM


def class_logits(log_likelihood: Tensor, tokens: Tensor, scale: Tensor | float, bias: Tensor) -> Tensor:
    """a · (mean token log-probability) + b. Its softmax over the codes is P(code | text)."""
    return scale * log_likelihood / tokens + bias


def code_texts(labels: Sequence[str], label: int, true_false: bool) -> tuple[list[str], int]:
    """The codes that compete when `label` is in question, and which of them stands for it."""
    if true_false:
        return [f"true {labels[label]}:\n", f"false {labels[label]}:\n"], 0
    return [f"{name}:\n" for name in labels], label


class ClassConditionalLM(Guide):
    def __init__(
        self,
        lm: TransformerLM,
        labels: Sequence[str],
        *,
        true_false: bool = False,
        scale: float = 1.0,
        bias: Sequence[float] | None = None,
    ) -> None:
        self.lm, self.labels, self.true_false, self.scale = lm, tuple(labels), true_false, scale
        codes = 2 if true_false else len(labels)
        self.bias = torch.tensor(bias or [0.0] * codes, device=lm.device)  # [codes]

    def parts(self) -> dict[str, Any]:
        settings = [self.labels, self.true_false, self.scale, self.bias.tolist(), self.reads]
        return {"lm": self.lm, "settings": settings}

    def codes(self, label: int) -> tuple[list[list[int]], int]:
        """The n codes that compete, and the target's place among them. n more means "any code but that"."""
        opposite, label = divmod(label, len(self.labels))
        texts, own = code_texts(self.labels, label, self.true_false)
        return [self.lm.encode(text) for text in texts], own + opposite * len(texts)

    def check_prompt(self, prompt: str, new_tokens: int) -> None:
        longest = max(len(code) for label in range(len(self.labels)) for code in self.codes(label)[0])
        self.lm.check_fits(longest + len(self.lm.encode(prompt)), new_tokens)

    def log_likelihood(self, codes: Sequence[Sequence[int]], rows: Sequence[Sequence[int]]) -> Tensor:
        """log p(rows[i] | codes[i]): [M]."""
        texts = Texts.from_lists(
            [[*code, *row] for code, row in zip(codes, rows, strict=True)], self.lm.device
        )
        self.lm.check_fits(texts.tokens.shape[1], 0)
        starts = torch.tensor([len(code) for code in codes], device=self.lm.device)
        return (self.lm.token_log_probs(texts) * (texts.positions >= starts[:, None])).sum(1)

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        rows = [self.lm.encode_scored(text) for text in texts]
        if not all(rows):
            raise CtgenError(f"{self.name} cannot score an empty text")
        lengths = torch.tensor([len(row) for row in rows], device=self.lm.device)

        def posterior(label: int) -> Tensor:
            sums = [self.log_likelihood([code] * len(rows), rows) for code in self.codes(label)[0]]
            return class_logits(torch.stack(sums, 1), lengths[:, None], self.scale, self.bias).log_softmax(1)

        if self.true_false:
            return torch.stack([posterior(label)[:, 0] for label in range(len(self.labels))], 1)
        return posterior(0)
