"""What `ctgen train` trains for a task or a labelled file, and in which order."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from ctgen.backend import hub
from ctgen.backend.devices import Device, pick_device
from ctgen.errors import CtgenError, check_count
from ctgen.files.inputs import read_labelled
from ctgen.tasks.catalogue import TASK_SPECS, TEXT_DATA, DataSet, Preset
from ctgen.training import cards, corpus
from ctgen.training.adapters import train_sentiment_adapter, train_topic_adapter
from ctgen.training.classifiers import train_encoder, train_guide
from ctgen.training.corpus import Example, Splits
from ctgen.training.driver import Part, anchored, cache_folder, origin_of, train_parts
from ctgen.training.job import Training
from ctgen.training.language import CLASS_LOSS_LM_WEIGHT, train_cc_lm, train_lm
from ctgen.training.linear import train_head, train_ngrams
from ctgen.training.presets import preset_for, with_schedules_of
from ctgen.training.sources import read_source

# The guides on distilgpt2 that ship, and the data set of each.
DEMOS = {"sentiment-head": "amazon", "sentiment-cc-lm": "amazon", "topic-cc-lm": "ag_news"}
DEMO_CONTEXT = 48  # tokens


def _task_recipe(job: Training) -> dict[str, Part]:
    splits, preset, own_lm = job.splits, job.preset, "the task's LM"
    perplexity = partial(cards.perplexity, job, splits.test)
    on_test_texts = partial(cards.accuracy, job, splits.test)
    on_oracle_half = partial(cards.accuracy, job, splits.test + splits.oracle)
    on_guide_half = partial(cards.accuracy, job, splits.guide)
    if encoder := preset.pretrained_classifier:
        note = "The guide and the oracle start from one pretrained model, and share no fine-tuning text."
        guide = Part(partial(train_encoder, job, splits.guide), on_oracle_half, encoder, "lm", note)
        oracle = Part(partial(train_encoder, job, splits.oracle), on_guide_half, encoder, note=note)
    else:
        note = "The guide's n-gram table is of the oracle's model family. They share no text and no weights."
        guide = Part(partial(train_guide, job), on_oracle_half, own_lm, "lm", note if preset.ngrams else None)
        oracle = Part(partial(train_ngrams, splits.oracle, splits.labels), on_guide_half, note=guide.note)
    class_loss = partial(train_cc_lm, job, lm_weight=CLASS_LOSS_LM_WEIGHT)
    class_loss_start = ("the task's plain CC-LM", "cc-lm") if preset.class_loss else (own_lm, "lm")
    return {
        "lm": Part(partial(train_lm, job, splits.guide), perplexity, preset.pretrained_lm),
        "guide": guide,
        "oracle": oracle,
        "oracle-lm": Part(partial(train_lm, job, splits.oracle), perplexity, preset.pretrained_lm),
        "head": Part(partial(train_head, job, None), on_test_texts, f"{own_lm}, frozen", "lm"),
        "cc-lm": Part(partial(train_cc_lm, job, lm_weight=1.0), on_test_texts, own_lm, "lm"),
        "cc-lm-classloss": Part(class_loss, on_test_texts, *class_loss_start),
    }


def _on_frozen_lm(job: Training, name: str) -> Part:
    """A head or an adapter, which leaves a pretrained LM as it is."""
    lm, test = job.preset.pretrained_lm, job.splits.test
    adapted = f"{lm}, with a LoRA adapter"
    if name == "sentiment-cc-lm":
        return Part(partial(train_sentiment_adapter, job), partial(cards.accuracy, job, test[:300]), adapted)
    if name == "topic-cc-lm":  # it is scored on fewer texts, since each topic takes two passes
        return Part(partial(train_topic_adapter, job), partial(cards.accuracy, job, test[:100]), adapted)
    return Part(partial(train_head, job, lm), partial(cards.accuracy, job, test), f"{lm}, frozen")


def task_splits(task: str, preset: Preset) -> Splits:
    return corpus.split(corpus.deduplicate(read_source(task, preset.rows_per_split)))


def _file_splits(path: Path, preset: str) -> Splits:
    rows = read_labelled(path)
    examples = corpus.deduplicate(Example(text, label) for text, label in rows)
    splits = corpus.split_for_head(examples) if preset == "head" else corpus.split(examples)
    if len(examples) < len(rows):
        print(f"left out {len(rows) - len(examples)} repeated or conflicting rows", file=sys.stderr)
    return splits


def train(
    source: str | Path,
    output: str | Path | None = None,
    *,
    preset: str | None = None,
    parts: Sequence[str] = (),
    lm: str | None = None,
    classifier: str | None = None,
    seed: int = 0,
    device: Device = None,
) -> Path:
    """Train the models of a task or of a labelled file, and return their folder."""
    check_count("seed", seed, low=0)
    name, path, where = str(source), Path(source), pick_device(device)
    task = name if name in TASK_SPECS else DEMOS.get(name)
    if task is None and not path.exists():
        raise CtgenError(f"'{name}' is not a file, nor one of: {', '.join([*TASK_SPECS, *DEMOS])}")
    if name in DEMOS and (preset or parts or lm or classifier):
        raise CtgenError(f"{name} has one recipe, and takes only --output, --seed and --device")
    data = TEXT_DATA[task] if task else DataSet(folder="", credit=path.name, terms="those of its owner")
    origin = origin_of(path.name, data, preset=preset, lm=lm, classifier=classifier, seed=seed)

    preset = preset or ("small" if name in TASK_SPECS else "head")
    settings = preset_for(task, preset, anchored(lm), classifier)
    default = cache_folder(name, preset) if task else Path(f"{path.stem}-task")
    if name in DEMOS:
        settings, default = replace(settings, context=DEMO_CONTEXT), cache_folder(name)
    folder = Path(output or default)
    settings = with_schedules_of(folder, settings)
    splits = task_splits(task, settings) if task else _file_splits(path, preset)
    for pretrained in filter(None, (settings.pretrained_lm, settings.pretrained_classifier)):
        hub.load_tokenizer(pretrained)  # fail now, not an hour from now
    if task and preset == "paper" and not classifier and TASK_SPECS[task].paper_note:
        print(TASK_SPECS[task].paper_note, file=sys.stderr)

    job = Training(splits, settings, folder, where, seed)
    lone_part = name if name in DEMOS else "head"
    recipe = {lone_part: _on_frozen_lm(job, lone_part)} if preset == "head" else _task_recipe(job)
    identity = {
        "data": corpus.fingerprint(splits.guide + splits.oracle),
        "settings": asdict(settings),
        "seed": seed,
        "labels": splits.labels,
        "frozen_lm": settings.pretrained_lm if preset == "head" else None,
    }
    train_parts(folder, recipe, parts, identity, origin)
    return folder / name if name in DEMOS else folder
