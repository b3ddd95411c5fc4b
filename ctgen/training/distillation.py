"""`ctgen distill`: sample from an LM, let a guide judge the finished samples, and fit a head to that."""

import sys
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm.auto import tqdm

from ctgen.backend.room import check_memory
from ctgen.errors import CtgenError, check_count, check_seed
from ctgen.files import folders, paths
from ctgen.files.fingerprints import fingerprint
from ctgen.files.resuming import digest
from ctgen.files.safe import drafted
from ctgen.generation import Run
from ctgen.guides.given import AnyGuide
from ctgen.loading import load_distilled
from ctgen.methods.base import Job
from ctgen.methods.sample import Sample
from ctgen.models.guide import Guide, bad_probability, is_probability, labels_compete
from ctgen.models.lm import LanguageModel
from ctgen.models.prompts import AnyPrompt
from ctgen.models.shown import shown_after
from ctgen.models.texts import Texts
from ctgen.models.transformer import TransformerLM
from ctgen.training import cards, values
from ctgen.training.driver import anchored, claimed, drop_checkpoints
from ctgen.training.job import Manifest
from ctgen.training.loop import CHECKPOINT

SAMPLES = "checkpoint.samples.safetensors"
CHUNK = 128  # samples that are drawn, judged and saved together
HELD_OUT = 10  # one sample in this many is kept out of the fit
SAMPLER = Sample(top_p=1)  # the LM's own distribution, which is the one that Bayes' rule speaks of


def distill(
    lm: LanguageModel,
    guide: AnyGuide,
    prompts: Iterable[AnyPrompt] | None = None,
    output: str | Path | None = None,
    *,
    samples: int = 4096,
    max_new_tokens: int = 20,
    guide_reads: str | None = None,
    seed: int = 0,
) -> Guide:
    """A guide that predicts, for every next token at once, the score of `guide` for the finished text.

    It learns from `samples` continuations of `prompts`, which are by default some English openings. With
    `output`, it is saved there for `load_guide`, and the same call resumes an interrupted run. If `guide` is
    a function, which may have been edited since, every call scores all the samples and fits the head again.
    `guide_reads` is as in `generate`, and the result goes on reading in that way.
    """
    check_count("samples", samples, 2 * HELD_OUT)
    if guide is None:
        raise CtgenError("distill needs a guide to learn from")
    check_seed("seed", seed)
    if prompts is None:
        prompts = paths.shipped_prompts("starts")
    run = Run(lm, guide, prompts, 0, SAMPLER, max_new_tokens, 0, CHUNK, guide_reads=guide_reads)
    if not run.prompts:
        raise CtgenError("distill needs at least one prompt")
    if run.job.origin and len(run.job.origin.reads) > 1:
        raise CtgenError("the prompts mix chats and plain text; use one kind, or set guide_reads")
    if output is not None and not lm.source:
        raise CtgenError(
            f"a saved guide could not load {lm.name}, which has no id or folder; leave out output"
        )
    width = lm.states(Texts.from_lists([run.job.requests[0].prompt], lm.device)).shape[2]
    needed = samples * (max_new_tokens + 1) * width * 8  # two copies of the features
    check_memory(needed, lm.device, "the samples' hidden states", "use fewer or shorter samples")

    teacher = run.job.guide
    settings: dict[str, int | str] = {"samples": samples, "max_new_tokens": max_new_tokens, "seed": int(seed)}
    if run.job.origin:
        settings["guide_reads"] = run.job.sources[0].reads
    identity = {
        "lm": fingerprint(lm),
        "guide": fingerprint(teacher),
        "labels": teacher.labels,
        "prompts": digest(run.prompts),
        **settings,
    }
    with tempfile.TemporaryDirectory() if output is None else nullcontext(str(output)) as place:
        folder = Path(place)
        with claimed(folder, identity) as unknown:
            if "lm" in unknown:
                (folder / SAMPLES).unlink(missing_ok=True)
            if unknown:
                (folder / CHECKPOINT).unlink(missing_ok=True)
            if unknown or not (folder / folders.MANIFEST).exists():
                found = draw_samples(run.job, samples, int(seed), folder / SAMPLES, "guide" in unknown)
                manifest = _train(run.job, found, int(seed), folder) | _origin(run, settings)
                cards.write_card(folder, manifest)
                folders.write_manifest(folder, manifest)
            drop_checkpoints(folder)
        print(cards.summary(folders.read_manifest(folder)), file=sys.stderr)
        return load_distilled(folder, lm)


def _train(job: Job, found: dict[str, Tensor], seed: int, folder: Path) -> Manifest:
    lm, samples = job.lm, len(found["tokens"])
    found = {name: tensor.to(lm.device) for name, tensor in found.items()}
    # No cache is used, so any slots will do.
    texts = Texts(found["tokens"], found["lengths"], slots=found["tokens"])
    if job.origin:
        numbers = torch.arange(samples, device=lm.device)
        texts = replace(texts, origin=job.origin[numbers * len(job.requests) // samples])
    judged = values.read(lm, texts, found["starts"], found["log_scores"].exp())
    held_out = torch.arange(samples, device=lm.device) % HELD_OUT == 0
    learned, unseen = judged[~held_out], judged[held_out]
    del judged
    head = values.fit_head(lm, learned, folder, seed)
    folders.write_tensors(folder, head.state_dict())
    exclusive = bool(labels_compete(found["log_scores"]).all())
    return {
        "kind": "distilled",
        "labels": job.guide.labels,
        "exclusive": exclusive,
        "reads": job.sources[0].reads if job.origin else None,
        "base": anchored(lm.source),
        "backbone": fingerprint(lm.weights) if isinstance(lm, TransformerLM) else None,
        "held_out": values.agreement(lm, head, unseen, exclusive) | {"texts": len(unseen.steps)},
    }


@torch.no_grad()
def draw_samples(job: Job, count: int, seed: int, path: Path, rescore: bool) -> dict[str, Tensor]:
    """`count` finished texts, spread evenly over the prompts, and their scores.

    `path` keeps them. With `rescore`, the texts that it holds already are judged again.
    """
    found = load_file(path) if path.exists() else {}
    done = len(found.get("tokens", ()))
    width = max(len(request.prompt) for request in job.requests) + job.max_new_tokens
    start = 0 if rescore else done
    with tqdm(desc="sampling and judging", total=count, initial=start, unit="text") as bar:
        for first in range(start, count, CHUNK):
            last = min(first + CHUNK, count)
            requests = [
                replace(job.requests[i * len(job.requests) // count], seed=(seed << 32) + i)
                for i in range(first, last)
            ]
            chunk = replace(job, requests=requests)
            if last <= done:
                rows = {name: tensor[first:last] for name, tensor in found.items()}
                found["log_scores"][first:last] = _log_scores(chunk, rows)
            else:
                new = _sampled(chunk, width)
                new["log_scores"] = _log_scores(chunk, new)
                found = {name: torch.cat([found[name][:first], new[name]]) for name in new} if found else new
                with drafted(path) as draft:
                    save_file(found, draft)
            bar.update(len(requests))
    return found


def _sampled(job: Job, width: int) -> dict[str, Tensor]:
    """A text for each request, in rows of this `width`, and the place where its new tokens start."""
    prompts = [request.prompt for request in job.requests]
    rows = [prompt + new.token_ids for prompt, new in zip(prompts, SAMPLER.decode(job), strict=True)]
    texts = Texts.from_lists(rows, torch.device("cpu"), room=width - max(map(len, rows)))
    starts = texts.lengths.new_tensor([len(prompt) for prompt in prompts])
    return {"tokens": texts.tokens, "lengths": texts.lengths, "starts": starts}


def _log_scores(job: Job, sampled: dict[str, Tensor]) -> Tensor:
    """The teacher's log-probabilities for those texts: [texts, labels]."""
    shown = []
    for i, prompt in enumerate(job.sources):
        new_tokens = sampled["tokens"][i, sampled["starts"][i] : sampled["lengths"][i]]
        shown.append(shown_after(prompt, job.text(i, new_tokens.tolist())))
    log_scores = job.guide.log_probs(shown).float().cpu()
    if not is_probability(log_scores).all():
        raise bad_probability()
    return log_scores


def _origin(run: Run, settings: dict[str, int | str]) -> Manifest:
    """What the card says of where the guide came from."""
    lm, teacher = run.job.lm.name, run.job.guide.name
    flags = "--chat " * bool(run.job.sources[0].messages) + " ".join(
        f"--{name.replace('_', '-')} {value}" for name, value in settings.items()
    )
    return {
        "starts_from": f"{lm}, frozen",
        "data": f"Model-sampled continuations of {len(run.prompts):,} prompts, model-labelled by {teacher}",
        "terms": "those of the two models",
        "command": f"ctgen distill --guide {teacher} --lm {lm} {flags}",
    }
