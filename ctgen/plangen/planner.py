"""The planner: an encoder reads the data, and a CRF labels each key with its position, or as omitted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ctgen.backend import hub, kernels
from ctgen.backend.devices import Device, pick_device
from ctgen.errors import CtgenError
from ctgen.files import folders
from ctgen.guides.classifier import similar_lengths
from ctgen.plangen import crf
from ctgen.plangen.generator import manifest_of
from ctgen.plangen.records import Plan, Record, plain, spoken

OMITTED = 0  # label k > 0 is position k
WIDTH, SUBJECTS = 128, 6
NEVER = -1e4  # the emission of a label that cannot be; -inf would put NaN in the gradient


def links(record: Record) -> list[tuple[int, int]]:
    """For each slot, a number for its subject, and its value's number as a subject (or 0). 1 is the topic."""
    counts, values = Counter(slot.subject for slot in record.slots), {slot.value for slot in record.slots}
    subjects = sorted(counts, key=lambda name: (name in values, -counts[name]))
    number = {name: min(i, SUBJECTS) for i, name in enumerate(subjects, 1)}
    return [(number[slot.subject], number.get(slot.value, 0)) for slot in record.slots]


def plan_from(labels: Sequence[int], expected: Sequence[float]) -> Plan:
    """A chain cannot stop two keys from taking one position. The lower expected position then goes first,
    and after that the earlier slot. If every key is omitted, all are told."""
    told = [place for place, label in enumerate(labels) if label != OMITTED] or range(len(labels))
    return tuple(sorted(told, key=lambda place: (labels[place], expected[place])))


class Head(nn.Module):
    """From the keys' states to emissions. Its own layers make up for an encoder that is not trained."""

    def __init__(self, width: int, positions: int, layers: int, omits: bool) -> None:
        super().__init__()
        self.positions, self.omits = positions, omits
        self.narrow = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.2), nn.Linear(width, WIDTH))
        self.subject, self.value = nn.Embedding(SUBJECTS + 1, WIDTH), nn.Embedding(SUBJECTS + 1, WIDTH)
        self.size = nn.Embedding(positions + 1, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.emit = nn.Linear(WIDTH, positions + 1)
        self.transitions = nn.Parameter(torch.zeros(positions + 1, positions + 1))
        for table in (self.subject, self.value, self.size):
            nn.init.normal_(table.weight, std=0.3)

    def forward(self, states: Sequence[Tensor], records: Sequence[Record]) -> tuple[Tensor, Tensor]:
        """Emissions [B, n, labels], and the lengths [B]."""
        device, pad = self.transitions.device, nn.utils.rnn.pad_sequence
        lengths = torch.tensor([len(record.slots) for record in records], device=device)
        linked = pad([lengths.new_tensor(links(record)) for record in records], batch_first=True)
        x = self.narrow(pad(list(states), batch_first=True))
        x = x + self.size(lengths.clamp(max=self.positions))[:, None]
        x = x + self.subject(linked[..., 0]) + self.value(linked[..., 1])
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=linked[..., 0] == 0)
        labels = torch.arange(self.positions + 1, device=device)
        impossible = (labels > lengths[:, None, None]) | ((labels == OMITTED) & (not self.omits))
        return self.emit(x).float().masked_fill(impossible, NEVER), lengths


class Planner(nn.Module):
    def __init__(self, encoder: Any, tokenizer: Any, positions: int, layers: int, omits: bool) -> None:
        super().__init__()
        self.encoder, self.tokenizer = encoder, tokenizer
        self.shape = {"positions": positions, "layers": layers, "omits": omits}
        self.head = Head(encoder.config.hidden_size, positions, layers, omits)

    @classmethod
    def load(cls, folder: Path, device: Device = None) -> Planner:
        manifest = manifest_of(folder, "planner")
        source = str(folder) if manifest["base"] == "." else manifest["base"]
        planner = cls(hub.load_encoder(source), hub.load_tokenizer(source), **manifest["shape"])
        planner.head.load_state_dict(folders.read_tensors(folder))
        kernels.tune(planner.requires_grad_(False).eval().to(pick_device(device)).encoder)
        return planner

    def tokens(self, record: Record) -> tuple[list[int], list[slice]]:
        """The record as one sequence, and where each key lies in it."""
        tokens, keys, subject = [self.tokenizer.cls_token_id], [], None
        for slot in record.slots:
            opening = f"{plain(slot.subject)}:" if slot.subject != subject else ""
            pieces = [opening, f"{spoken(slot.key)} =", f"{plain(slot.value)};"]
            before, key, after = self.tokenizer(pieces, add_special_tokens=False, verbose=False)["input_ids"]
            keys.append(slice(len(tokens) + len(before), len(tokens) + len(before) + len(key)))
            tokens, subject = tokens + before + key + after, slot.subject
        if len(tokens) >= (limit := self.encoder.config.max_position_embeddings):
            raise CtgenError(f"a record of {len(tokens)} tokens passes the planner's limit of {limit}")
        return [*tokens, self.tokenizer.sep_token_id], keys

    def key_states(self, records: Sequence[Record]) -> list[Tensor]:
        """For each record, the mean state of each key's tokens: [n, width]."""
        rows, states = [self.tokens(record) for record in records], {}
        for group in similar_lengths([len(tokens) for tokens, _ in rows], padding=64, tokens=2048):
            batch = {"input_ids": [rows[i][0] for i in group]}
            inputs = self.tokenizer.pad(batch, return_tensors="pt", verbose=False).to(self.encoder.device)
            for i, hidden in zip(group, self.encoder(**inputs).last_hidden_state, strict=True):
                states[i] = torch.stack([hidden[key].mean(0) for key in rows[i][1]])
        return [states[i] for i in range(len(records))]

    @torch.no_grad()
    def emissions(self, records: Sequence[Record]) -> list[Tensor]:
        """For each record, [n, labels]."""
        pairs = zip(self.key_states(records), records, strict=True)
        return [self.head([states], [record])[0][0] for states, record in pairs]

    def plan(self, records: Sequence[Record]) -> list[Plan]:
        plans = []
        for emissions in self.emissions(records):
            positions = torch.arange(1.0, emissions.shape[1], device=emissions.device)
            expected = emissions[:, 1:].softmax(1) @ positions
            plans.append(plan_from(crf.viterbi(emissions, self.head.transitions), expected.tolist()))
        return plans
