"""What the oracles say of each text: is it in the target class, and how likely is it?"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ctgen.errors import CtgenError
from ctgen.guides.classifier import similar_lengths
from ctgen.models.guide import Guide, Target, in_class, of_targets
from ctgen.models.texts import Texts
from ctgen.models.transformer import TransformerLM


def verdicts(oracle: Guide, texts: Sequence[str], targets: Sequence[Target]) -> tuple[Tensor, Tensor]:
    """Whether the oracle puts each text in its target class, and its probability of that class."""
    oracle = oracle.ready_for(targets)
    oracle.check_prompt(texts[0], 0)
    indices = [oracle.label_index(target) for target in targets]
    log_probs = torch.cat([oracle.log_probs(texts[i : i + 256]) for i in range(0, len(texts), 256)])
    wanted = torch.tensor(indices, device=log_probs.device)
    return in_class(log_probs, wanted), of_targets(log_probs, wanted).exp()


def surprise(
    lm: TransformerLM, prompts: Sequence[str], continuations: Sequence[str]
) -> tuple[Tensor, Tensor]:
    """Each continuation's negative log-likelihood given its prompt, and its number of tokens.

    A token that spans the join counts as continuation. A text's first token has no prediction.
    """
    rows, starts = [], []
    for number, (prompt, continuation) in enumerate(zip(prompts, continuations, strict=True), 1):
        head, row = lm.encode(prompt), lm.encode(prompt + continuation)
        if not row or len(row) > (lm.max_length or len(row)):
            problem = f"has {len(row)} tokens, and {lm.name} reads {lm.max_length}" if row else "is empty"
            raise CtgenError(f"text {number} {problem}")
        shared = next((i for i, (a, b) in enumerate(zip(head, row, strict=False)) if a != b), len(head))
        rows.append(row)
        starts.append(max(1, shared))
    total, tokens = torch.zeros(2, len(rows), device=lm.device)
    for group in similar_lengths([len(row) for row in rows], padding=256, tokens=4096):
        texts = Texts.from_lists([rows[i] for i in group], lm.device)
        scored = texts.mask & (
            texts.positions >= texts.tokens.new_tensor([starts[i] for i in group])[:, None]
        )
        total[group], tokens[group] = -(lm.token_log_probs(texts) * scored).sum(1), scored.sum(1).float()
    return total, tokens
