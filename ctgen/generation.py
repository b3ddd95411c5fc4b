"""Prompts in, results out: checks, batching, seeds and progress. The methods do the decoding."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any

import torch
from tqdm.auto import tqdm

from ctgen.errors import CtgenError, check_choice, check_count
from ctgen.files import limits
from ctgen.files.chats import as_messages
from ctgen.guides.given import AnyGuide, as_guide
from ctgen.methods.base import Continuation, Job, Method, Request
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.rerank import Pool, Rerank
from ctgen.models.guide import Guide, Target, of_targets
from ctgen.models.lm import LanguageModel, Reader
from ctgen.models.origin import Ending
from ctgen.models.prompts import AnyPrompt, encode_prompt
from ctgen.models.shown import READINGS, shown_after
from ctgen.models.texts import Texts
from ctgen.result import Result, Results


def generate(
    lm: LanguageModel,
    guide: AnyGuide | None,
    prompts: AnyPrompt | Iterable[AnyPrompt],
    target: Target | Iterable[Target] = None,
    method: Method | None = None,
    *,
    max_new_tokens: int = 20,
    min_new_tokens: int = 0,
    stop_strings: str | Iterable[str] = (),
    guide_reads: str | None = None,
    seed: int | Iterable[int] = 0,
    batch_size: int | None = None,
    progress: bool = False,
) -> Results:
    """Continue each prompt towards its target, by `method` or else by PPL-MCTS.

    A prompt is text, or a list of messages for a chat model. `target` and `seed` are one for all, or one for
    each prompt. A text depends on its prompt, target, settings and seed, and not on the rest of the batch; so
    for several samples of a prompt, vary the seed.

    The end token is barred for the first `min_new_tokens`. A stop string ends a text and is not part of it.
    `guide_reads` is "text" (the default for plain prompts), "reply" (the default for messages) or "pair".
    """
    ending = ending_of(min_new_tokens, stop_strings)
    run = Run(
        lm, guide, prompts, target, method, max_new_tokens, seed, batch_size, progress, ending, guide_reads
    )
    done = Results()
    try:
        for result in run.results():
            done.append(result)
    except CtgenError as error:  # such as a server that stopped
        error.results = done
        raise
    return done


def propose(
    lm: LanguageModel,
    guide: AnyGuide | None,
    prompts: AnyPrompt | Iterable[AnyPrompt],
    method: Rerank | None = None,
    *,
    max_new_tokens: int = 20,
    min_new_tokens: int = 0,
    stop_strings: str | Iterable[str] = (),
    guide_reads: str | None = None,
    seed: int | Iterable[int] = 0,
    batch_size: int | None = None,
) -> list[Pool]:
    """The pools that `method` would choose from, so that many targets, choosers and α can share them."""
    method, ending = method or Rerank(), ending_of(min_new_tokens, stop_strings)
    job = Run(lm, guide, prompts, 0, method, max_new_tokens, seed, batch_size, False, ending, guide_reads).job
    with torch.no_grad():
        return [pool for batch in job.batches() for pool in method.propose(batch)]


def ending_of(min_new_tokens: int, stop_strings: str | Iterable[str] | None) -> Ending:
    check_count("min_new_tokens", min_new_tokens, low=0)
    stops = tuple(stop_strings) if isinstance(stop_strings, Iterable) else (stop_strings,)
    stops = (stop_strings,) if isinstance(stop_strings, str) else () if stop_strings is None else stops
    if not all(isinstance(stop, str) and stop for stop in stops):
        raise CtgenError(f"stop strings must be texts that are not empty, not {stop_strings!r:.60}")
    return Ending(min_new_tokens, tuple(map(str, stops)))


class Run:
    """The arguments of `generate`, checked. Nothing slow happens until `results` is read."""

    def __init__(
        self,
        lm: LanguageModel,
        guide: AnyGuide | None,
        prompts: AnyPrompt | Iterable[AnyPrompt],
        target: Target | Iterable[Target],
        method: Method | None,
        max_new_tokens: int,
        seed: int | Iterable[int],
        batch_size: int | None,
        progress: bool = False,
        ending: Ending | None = None,
        guide_reads: str | None = None,
    ) -> None:
        self.progress = progress
        self.method = PPLMCTS() if method is None else method
        if not isinstance(lm, LanguageModel):
            raise CtgenError(f"lm must be a model, as ctgen.load_lm returns, not {type(lm).__name__}")
        if not isinstance(self.method, Method):
            raise CtgenError(f"method must be settings such as ctgen.PPLMCTS(), not {method!r}")
        if batch_size is None:
            batch_size = lm.default_batch_size or self.method.default_batch_size
        check_count("max_new_tokens", max_new_tokens)
        check_count("batch_size", batch_size)
        check_choice("guide_reads", guide_reads or "text", READINGS)
        ending = ending or Ending()
        if ending.min_new_tokens > max_new_tokens:
            raise CtgenError(
                f"the minimum length, {ending.min_new_tokens}, is above the limit, {max_new_tokens}"
            )

        self.prompts = _listed(prompts)
        targets, seeds = self._one_each("targets", target), self._one_each("seeds", seed)
        guide = None if guide is None else as_guide(guide).ready_for(targets)
        # Tokenizing a great many prompts takes a while, and only then does this bar appear.
        checked = tqdm(self.prompts, "checking", unit="prompt", delay=2, disable=not progress, leave=False)
        requests = []
        for number, (prompt, own_target, own_seed) in enumerate(zip(checked, targets, seeds, strict=True), 1):
            try:
                requests.append(
                    _request(lm, guide, prompt, own_target, own_seed, max_new_tokens, guide_reads)
                )
            except CtgenError as error:
                raise CtgenError(
                    f"prompt {number}: {error}" if len(self.prompts) > 1 else str(error)
                ) from None
        self.targets = [  # as the user spelled them; a number gives way to its name
            guide.labels[request.target] if guide and not isinstance(name, str) else name and str(name)
            for request, name in zip(requests, targets, strict=True)
        ]
        self.job = Job(lm, guide, requests, max_new_tokens, batch_size, ending=ending)
        if lm.chats and not all(source.templated for source in self.job.sources):
            hint = "for an answer, pass a list of messages, or --chat to the command"
            warnings.warn(
                f"{lm.name} is a chat model, and it only continues plain text; {hint}", stacklevel=3
            )
        if requests:
            self.method.check(self.job)

    def _one_each(self, name: str, value: Any) -> list[Any]:
        if isinstance(value, str) or not isinstance(value, Iterable):
            return [value] * len(self.prompts)
        values = value.tolist() if hasattr(value, "tolist") else list(islice(value, limits.ROWS + 1))
        if len(values) != len(self.prompts):
            raise CtgenError(
                f"{len(values)} {name} for {len(self.prompts)} prompts; give one, or one for each"
            )
        return values

    @torch.no_grad()
    def results(self, start: int = 0) -> Iterator[Result]:
        """The results from number `start` on, in input order, each as soon as those before it are done."""
        requests = self.job.requests[start:]
        if not requests:
            return
        waiting: dict[int, Continuation] = {}
        done = start
        tokens = len(requests) * self.job.max_new_tokens
        with tqdm(total=tokens, unit="token", disable=not self.progress, leave=False) as bar:
            job = replace(self.job, requests=requests, progress=bar.update)
            for index, continuation in self.method.run(job):
                waiting[start + index] = continuation
                while done in waiting:
                    result = self._result(done, waiting.pop(done))
                    bar.clear()  # the caller may print
                    yield result
                    done += 1

    def _result(self, index: int, made: Continuation) -> Result:
        lm, guide, request = self.job.lm, self.job.optional_guide, self.job.requests[index]
        score = None
        if guide is not None:
            text = Texts.from_lists([request.prompt + made.token_ids], lm.device)
            text = replace(text, origin=self.job.origin and self.job.origin[index : index + 1])
            log_probs = guide.open(Reader(lm, text.slots.numel()))(text)
            score = of_targets(log_probs, text.tokens.new_tensor([request.target])).exp().item()
        prompt, target, new = self.prompts[index], self.targets[index], self.job.text(index, made.token_ids)
        prompt = prompt if isinstance(prompt, str) else as_messages(prompt)
        return Result(
            prompt, target, new, made.token_ids, score, made.lm_evals, made.guide_evals, trees=made.trees
        )


def _listed(prompts: AnyPrompt | Iterable[AnyPrompt]) -> list[Any]:
    """A text, a message and a list of messages are each one prompt."""
    listed = [prompts] if isinstance(prompts, str | Mapping) else list(islice(prompts, limits.ROWS + 1))
    if len(listed) > limits.ROWS:
        raise limits.passed("the run", limits.ROWS, "prompts")
    return [listed] if listed and all(isinstance(each, Mapping) for each in listed) else listed


def _request(
    lm: LanguageModel,
    guide: Guide | None,
    given: AnyPrompt,
    target: Target,
    seed: int,
    new_tokens: int,
    reads: str | None,
) -> Request:
    if not isinstance(seed, Integral) or not 0 <= seed < 2**63:
        raise CtgenError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
    prompt = encode_prompt(lm, given)
    lm.check_fits(len(prompt.tokens), new_tokens)
    if guide is None:
        return Request(prompt.tokens, 0, int(seed), prompt)
    prompt = replace(prompt, reads=reads or guide.reads or prompt.reads)
    guide.check_prompt(shown_after(prompt, ""), new_tokens)
    return Request(prompt.tokens, guide.label_index(target), int(seed), prompt)
