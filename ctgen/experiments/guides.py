"""The guides of the experiments, by name. They differ in one respect at a time.

A name is a kind of guide and perhaps a sharpening, as in "calibrated x4", whose logits are four times as
large. Before any sharpening, every kind but "transformer" and "finished-text" is calibrated on whole
validation texts. "stars" is the pretrained oracle.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import torch
from filelock import FileLock
from torch import nn

from ctgen.errors import CtgenError
from ctgen.evaluation.stars import StarJudge
from ctgen.experiments.setups import Setup
from ctgen.files import folders, paths
from ctgen.files.fingerprints import fingerprint
from ctgen.guides.evidence import HeadWithNgrams
from ctgen.guides.head import HeadGuide
from ctgen.guides.tempered import Tempered
from ctgen.loading import load_guide
from ctgen.models.guide import Guide
from ctgen.training import cards
from ctgen.training.classifiers import train_guide
from ctgen.training.driver import Part, finish_part, origin_of
from ctgen.training.job import Training
from ctgen.training.language import encode
from ctgen.training.linear import fit_token_ngrams

WEAK_SHARE = 16  # the weak guide sees one label in this many
LONGEST = 200  # tokens of a validation text


@cache
def guide_named(setup: Setup, name: str) -> Guide:
    """A part of the task, or one of `KINDS`."""
    kind, _, factor = name.partition(" x")
    if factor:
        return Tempered(guide_named(setup, kind), 1 / float(factor))
    return KINDS[kind](setup) if kind in KINDS else setup.part(kind)


def _calibrate(setup: Setup, guide: Guide) -> Guide:
    """The temperature that gives the validation labels their highest likelihood (Guo et al. 2017)."""
    examples, limit = setup.splits.validation, min(LONGEST, setup.lm.max_length or LONGEST)
    texts = [setup.lm.decode(setup.lm.encode(example.text)[:limit]) for example in examples]
    log_probs = guide.log_probs(texts).cpu()
    answers = torch.tensor([guide.label_index(example.label) for example in examples])
    temperatures = [2 ** (step / 4) for step in range(-20, 21)]
    best = min(temperatures, key=lambda t: nn.functional.cross_entropy(log_probs / t, answers))
    return Tempered(guide, best)


def _calibrated(setup: Setup) -> Guide:
    guide = setup.part("guide")
    return guide if isinstance(guide, HeadWithNgrams) else _calibrate(setup, guide)  # training did that one


def _small_guide(setup: Setup) -> HeadGuide:
    if not isinstance(guide := setup.part("guide"), HeadGuide):
        raise CtgenError("this experiment varies the small preset's guide; leave out --preset paper")
    return guide


def _weak(setup: Setup) -> Guide:
    """The n-gram table alone, from few labels."""
    guide, examples = _small_guide(setup), setup.splits.guide[::WEAK_SHARE]
    rows = encode(setup.lm.tokenizer, examples, 1024, end=False)
    table = fit_token_ngrams(rows, [guide.label_index(e.label) for e in examples], len(guide.labels))
    rounded = table.half()  # so that every process gets the same weights
    weak = HeadWithNgrams(setup.lm, 0 * guide.weight, 0 * guide.bias, rounded, guide.labels)
    return _calibrate(setup, weak)


def _transformer(setup: Setup) -> Guide:
    """The task's guide without its table. It learned from every prefix, and needs no data to build."""
    guide = _small_guide(setup)
    return HeadGuide(guide.backbone, guide.weight, guide.bias, guide.labels)


def _finished_text(setup: Setup) -> Guide:
    """The same transformer, trained the same way but on finished texts only. That of CLS ships."""
    _small_guide(setup)
    lm, trained = fingerprint(setup.lm.weights), paths.user_cache() / "finished-text-guides"
    shipped = paths.MODELS / f"{setup.name}-finished-text"
    for folder in (shipped, trained / f"{setup.name}-{lm.sampled}", trained / f"{setup.name}-{lm}"):
        if (folder / "README.md").is_file() and lm.matches(folders.read_manifest(folder)["lm"]):
            break
    else:
        _train_finished_text(setup, folder)
    return load_guide(folder, device=setup.device)


def _train_finished_text(setup: Setup, folder: Path) -> None:
    job = Training(setup.splits, replace(setup.preset, ngrams=False), setup.task.folder, setup.lm.device)
    score = partial(cards.accuracy, job, setup.splits.test)
    part = Part(partial(train_guide, job, prefixes=False), score, "the task's LM")
    command = f"ctgen reproduce rollout --task {setup.name}"
    lm = fingerprint(setup.lm.weights)
    origin = origin_of(setup.name, setup.spec.data) | {"command": command, "lm": lm}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        torch.manual_seed(job.seed)
        finish_part(folder, part, origin)


KINDS: dict[str, Callable[[Setup], Guide]] = {
    "calibrated": _calibrated,
    "weak": _weak,
    "transformer": _transformer,
    "prefixes": lambda setup: _calibrate(setup, _transformer(setup)),
    "finished": lambda setup: _calibrate(setup, _finished_text(setup)),
    "finished-text": _finished_text,
    "stars": lambda setup: StarJudge(setup.device),
}
