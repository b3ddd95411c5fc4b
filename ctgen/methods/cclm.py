"""Generation by a class-conditional LM: put the target's control code before the prompt, and sample."""

from dataclasses import dataclass

from torch import Tensor

from ctgen.errors import CtgenError
from ctgen.guides.conditional import ClassConditionalLM
from ctgen.methods.base import Continuation, Job, Request, token_by_token
from ctgen.methods.sample import Sample
from ctgen.models.texts import Texts


def fitting_cc_lm(job: Job, method: str) -> ClassConditionalLM:
    guide = job.guide
    if not isinstance(guide, ClassConditionalLM):
        raise CtgenError(
            f"{method} needs a class-conditional LM, such as sentiment-cc-lm, and not {guide.name}"
        )
    if not guide.lm.shares_vocabulary(job.lm):
        raise CtgenError(f"{method} needs one vocabulary, and those of {guide.name} and {job.lm.name} differ")
    guide.lm.check_same_device(job.lm)
    return guide


def code_of(guide: ClassConditionalLM, request: Request) -> list[int]:
    """The target's control code. For "not LABEL", the seed picks one of the other codes."""
    codes, own = guide.codes(request.target)
    return codes[own if own < len(codes) else (own + 1 + request.seed % (len(codes) - 1)) % len(codes)]


@dataclass(frozen=True, kw_only=True)
class CCLM(Sample):
    """The guide writes the text, so its steps count as `lm_evals`. The LM lends only its tokenizer."""

    temperature: float = 0.7
    repetition_penalty: float = 1.05
    top_k: int | None = 10

    def check(self, job: Job) -> None:
        guide = fitting_cc_lm(job, "cc-lm")
        for request in job.requests:  # it reads the prompt, even where it scores only the reply
            guide.lm.check_fits(len(code_of(guide, request)) + len(request.prompt), job.max_new_tokens)

    def decode(self, job: Job) -> list[Continuation]:
        guide, prompts, seeds = fitting_cc_lm(job, "cc-lm"), job.prompts(), job.seeds()
        own = [code_of(guide, request) for request in job.requests]
        coded = Texts.from_lists(own, job.lm.device, room=prompts.tokens.shape[1])
        reader = guide.lm.open(coded.slots.numel())

        def choose(texts: Texts, rows: Tensor) -> Tensor:
            return self.pick(self.log_prior(reader, coded[rows].extend(texts)), texts, seeds[rows])

        return [Continuation(new, len(new), 0) for new in token_by_token(job, prompts, choose)]
