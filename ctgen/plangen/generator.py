"""The generator: an encoder-decoder that reads a record with its plan, and writes the text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ctgen.backend import hub, kernels
from ctgen.backend.devices import Device, pick_device
from ctgen.backend.seq2seq import Decoding
from ctgen.errors import CtgenError
from ctgen.files import folders
from ctgen.guides.classifier import similar_lengths
from ctgen.plangen.alphabet import Alphabet
from ctgen.plangen.linearise import linearise, with_month_names
from ctgen.plangen.records import Plan, Record

LONGEST = 512  # tokens of a linearised record
IGNORED = -100  # transformers' label for padding


def room_for(source: Sequence[int]) -> int:
    """The most tokens that a text may have. Only one that goes round in a loop gets near."""
    return 16 + 3 * len(source) // 2


def manifest_of(folder: Path, kind: str) -> dict[str, Any]:
    manifest = folders.read_manifest(folder)
    if manifest.get("kind") != kind:
        raise CtgenError(f"{folder} holds a model of kind '{manifest.get('kind')}', which is not a {kind}")
    return manifest


def pretrained_with_adapters(folder: Path) -> tuple[Any, Any]:
    """A generator's `base` is a hub id, its own folder ("."), or the generator that it started from."""
    manifest = manifest_of(folder, "generator")
    base = manifest["base"]
    if base.startswith(".."):
        model, tokenizer = pretrained_with_adapters(folder.parent / Path(base).name)
    else:
        source = str(folder) if base == "." else base
        model, tokenizer = hub.load_encoder_decoder(source), hub.load_tokenizer(source)
    if manifest["adapter"]:
        folders.merge_adapter(model, folder)
    return model, tokenizer


class Generator:
    def __init__(self, model: Any, tokenizer: Any, style: str = "order") -> None:
        self.model, self.tokenizer, self.style = model, tokenizer, style
        self.alphabet, self.vocab_size = Alphabet(tokenizer), len(tokenizer)  # T5 has spare logits

    @classmethod
    def load(cls, folder: Path, device: Device = None) -> Generator:
        model, tokenizer = pretrained_with_adapters(folder)
        kernels.tune(model.requires_grad_(False).eval().to(pick_device(device)))
        return cls(model, tokenizer, folders.read_manifest(folder)["style"])

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(self.alphabet.fold(text), verbose=False)

    def source(self, record: Record, plan: Plan | None, training: bool = False) -> list[int]:
        """Training reads the data as it is. In use, dates are spelled out, and rare signs get stand-ins."""
        line = linearise(record, plan, self.style)
        if not training:
            line = with_month_names(line).translate(str.maketrans(self.alphabet.stand_ins(record)))
        tokens = self.tokens(line)
        if len(tokens) > LONGEST:
            raise CtgenError(f"a record of {len(tokens)} tokens passes the generator's limit of {LONGEST}")
        return tokens

    def text(self, tokens: Sequence[int], record: Record) -> str:
        written = self.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return self.alphabet.restore(written.strip(), record)

    def padded(self, rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        width = max(map(len, rows))
        filled = [[*row] + [filler] * (width - len(row)) for row in rows]
        return torch.tensor(filled, device=self.model.device)

    def inputs(self, sources: Sequence[Sequence[int]]) -> dict[str, Tensor]:
        mask = self.padded([[1] * len(source) for source in sources], 0)
        return {"input_ids": self.padded(sources, self.tokenizer.pad_token_id), "attention_mask": mask}

    def log_likelihood(self, sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]) -> Tensor:
        """log p(target | source), with a gradient: [M]."""
        labels = self.padded(targets, IGNORED)
        earlier = self.model.prepare_decoder_input_ids_from_labels(labels=labels)
        distinct = list(dict.fromkeys(map(tuple, sources)))  # the samples of one record share its encoding
        inputs, rows = self.inputs(distinct), [distinct.index(tuple(source)) for source in sources]
        states = self.model.get_encoder()(**inputs).last_hidden_state[rows]
        mask = inputs["attention_mask"][rows]
        logits = self.model(
            encoder_outputs=(states,), attention_mask=mask, decoder_input_ids=earlier, use_cache=False
        ).logits
        losses = cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
        return -losses.view_as(labels).sum(1)

    def begin(self, sources: Sequence[Sequence[int]]) -> tuple[Decoding, Tensor]:
        """A text for each source, and the logits of its first token."""
        decoding = Decoding.begin(self.model, **self.inputs(sources))
        return decoding, decoding.step([self.model.config.decoder_start_token_id] * len(sources))

    @torch.no_grad()
    def continue_all(self, sources: Sequence[Sequence[int]], sample: bool = False) -> list[list[int]]:
        """One batch of texts as tokens, each with its end token. Finished texts leave the batch."""
        decoding, logits = self.begin(sources)
        written: list[list[int]] = [[] for _ in sources]
        rows = list(range(len(sources)))
        while True:
            logits = logits[:, : self.vocab_size]
            chosen = torch.multinomial(logits.softmax(1), 1)[:, 0] if sample else logits.argmax(1)
            going = []
            for place, (row, token) in enumerate(zip(rows, chosen.tolist(), strict=True)):
                written[row].append(token)
                if token != self.tokenizer.eos_token_id and len(written[row]) < room_for(sources[row]):
                    going.append(place)
            if not going:
                return written
            if len(going) < len(rows):
                decoding.keep(going)
                rows = [rows[place] for place in going]
            logits = decoding.step([written[row][-1] for row in rows])

    def beam_search(self, sources: Sequence[Sequence[int]], beams: int) -> list[list[int]]:
        """transformers' beam search, which ranks finished texts by their likelihood for each token."""
        found = self.model.generate(
            **self.inputs(sources),
            num_beams=beams,
            max_new_tokens=max(map(room_for, sources)),
            early_stopping=True,
            no_repeat_ngram_size=0,  # BART comes with 3, but names must be able to recur
            suppress_tokens=list(range(self.vocab_size, self.model.config.vocab_size)) or None,
        )
        return [row[1 : 1 + room_for(source)] for row, source in zip(found.tolist(), sources, strict=True)]

    def write(self, records: Sequence[Record], plans: Sequence[Plan | None], beams: int = 1) -> list[str]:
        """The text of each record. With one beam it is greedy."""
        sources, texts = [self.source(*pair) for pair in zip(records, plans, strict=True)], {}
        for group in similar_lengths(list(map(len, sources)), padding=512 // beams, tokens=3000 // beams):
            batch = [sources[i] for i in group]
            written = self.continue_all(batch) if beams == 1 else self.beam_search(batch, beams)
            for i, tokens in zip(group, written, strict=True):
                texts[i] = self.text(tokens, records[i])
        return [texts[i] for i in range(len(records))]
