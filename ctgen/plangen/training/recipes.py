"""`ctgen train webnlg` and `totto`: the planner, the generator, and the generator after RL."""

import math
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ctgen.backend import hub
from ctgen.backend.devices import Device, pick_device
from ctgen.errors import CtgenError, check_choice, check_count
from ctgen.files.resuming import digest
from ctgen.plangen.generator import LONGEST
from ctgen.plangen.linearise import linearise
from ctgen.plangen.pipeline import PARTS
from ctgen.plangen.records import Record
from ctgen.plangen.sources import read_split
from ctgen.plangen.training.likelihood import score_generator, train_generator
from ctgen.plangen.training.planner import score_planner, train_planner
from ctgen.plangen.training.presets import PRESETS, PlanGenTraining, Sizes
from ctgen.plangen.training.reinforce import reinforce
from ctgen.tasks.catalogue import PLANGEN_DATA
from ctgen.training.driver import Part, anchored, cache_folder, origin_of, train_parts

HELD_OUT = 200  # validation records, for the cards


def _fitting(records: Sequence[Record], sizes: Sizes) -> list[Record]:
    """A few tables of ToTTo have hundreds of highlighted cells."""
    kept = list(records)
    for source in (sizes.generator, sizes.encoder):
        lines = [linearise(record, tuple(range(len(record.slots))), "suffix") for record in kept]
        rows = hub.load_tokenizer(source)(lines, verbose=False)["input_ids"]
        kept = [record for record, row in zip(kept, rows, strict=True) if len(row) < LONGEST - 32]
        if not kept:
            raise CtgenError(f"every record passes the limit of {LONGEST} tokens")
    if len(kept) < len(records):
        print(f"left out {len(records) - len(kept)} records that are too long", file=sys.stderr)
    return kept


def _held_out(validation: list[Record]) -> list[Record]:
    """An even sample of the records that have an order to get right."""
    records = [record for record in validation if len(record.slots) > 1] or validation
    return records[:: math.ceil(len(records) / HELD_OUT)]


def train_plangen(
    name: str = "webnlg",
    output: str | Path | None = None,
    *,
    preset: str = "small",
    parts: Sequence[str] = (),
    lm: str | None = None,
    classifier: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> Path:
    """Train on "webnlg" or "totto", and return the folder. The same call resumes an interrupted one.

    `lm` replaces the preset's encoder-decoder, and `classifier` the planner's encoder.
    """
    check_choice("data set", name, PLANGEN_DATA)
    check_choice("preset", preset, PRESETS)
    check_count("seed", seed, low=0)
    for part in parts:  # now, since ToTTo is slow to read
        check_choice("part", part, PARTS)
    data, sizes, where = PLANGEN_DATA[name], PRESETS[preset], pick_device(device)
    sizes = replace(sizes, generator=anchored(lm) or sizes.generator)
    sizes = replace(sizes, encoder=anchored(classifier) or sizes.encoder)
    records, validation = (_fitting(read_split(name, split), sizes) for split in ("train", "validation"))
    job = PlanGenTraining(records, _held_out(validation), data.whole, sizes, where, seed)
    bleu = partial(score_generator, job)
    recipe = {
        "planner": Part(partial(train_planner, job), partial(score_planner, job), sizes.encoder),
        "generator": Part(partial(train_generator, job), bleu, sizes.generator),
        "generator-rl": Part(partial(reinforce, job), bleu, "../generator", needs="generator"),
    }
    fingerprint = digest([(record.slots, record.references) for record in records])
    identity = {"data": fingerprint, "data_set": name, "settings": asdict(sizes), "seed": seed}
    flags = {"preset": None if preset == "small" else preset, "lm": lm, "classifier": classifier}
    root = Path(output or cache_folder(name, preset))
    train_parts(root, recipe, parts, identity, origin_of(name, data, **flags, seed=seed))
    return root
