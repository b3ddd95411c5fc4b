"""What the guides that read a language model's hidden states have in common. That LM is their *backbone*."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from ctgen.errors import CtgenError
from ctgen.guides.classifier import similar_lengths
from ctgen.models.ending import before_stop
from ctgen.models.guide import Guide, Scorer
from ctgen.models.lm import LanguageModel, Reader
from ctgen.models.texts import Texts


class StateGuide(Guide):
    backbone: LanguageModel

    @abstractmethod
    def from_states(self, reader: Reader, texts: Texts) -> Tensor:
        """log p(label | text), from the states that `reader` gives: [M, labels]."""

    def check_prompt(self, prompt: str, new_tokens: int) -> None:
        self.backbone.check_fits(len(self.backbone.encode(prompt)), new_tokens)

    def log_probs(self, texts: Sequence[str]) -> Tensor:
        return self.log_probs_of_tokens([self.backbone.encode_scored(text) for text in texts])

    @torch.no_grad()
    def log_probs_of_tokens(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """As `log_probs`, for texts in the backbone's tokens. It uses no cache."""
        if not all(rows):
            raise CtgenError(f"{self.name} cannot score an empty text")
        lm = self.backbone
        result = torch.empty(len(rows), len(self.labels), device=lm.device)
        for group in similar_lengths([len(row) for row in rows], padding=256, tokens=4096):
            lm.check_fits(len(rows[group[0]]), 0)
            batch = Texts.from_lists([rows[i] for i in group], lm.device)
            result[group] = self.from_states(Reader(lm, 0), batch)
        return result

    def sits_on(self, lm: LanguageModel) -> bool:
        return self.backbone.is_same_model(lm)

    def row_by_row(self, reader: Reader, of_tokens: Scorer, reading: str) -> Scorer:
        """Scores a text by `of_tokens` if the guide is shown `reading` of it, and by decoding it if not.

        The two can differ a little, so a text's way must not depend on the other prompts of its job.
        """
        decoding = Guide.open(self, reader)

        def score(texts: Texts) -> Tensor:
            readings = texts.origin.reads if texts.origin else {"text"}
            if reading not in readings:
                return decoding(texts)
            if texts.origin is None or readings == {reading}:
                return of_tokens(before_stop(reader.lm, texts))
            fits = texts.origin.is_read_as(reading)
            result = torch.empty(len(texts), len(self.labels), device=fits.device)
            if fits.any():
                result[fits] = of_tokens(before_stop(reader.lm, texts[fits]))
            if not fits.all():
                result[~fits] = decoding(texts[~fits])
            return result

        return score
