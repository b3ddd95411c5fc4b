"""Made-up models that the test cases give to a student's function. No solution is in here."""

import math
import random
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Tokens = Sequence[int]


class Draw(random.Random):
    """The numbers of test cases. They are the same on every machine, and leave torch's generator alone."""

    def noise(self, *shape: int) -> Tensor:
        """Between -2 and 2."""
        return torch.tensor([self.uniform(-2, 2) for _ in range(torch.Size(shape).numel())]).view(shape)

    def whole(self, limit: int, *shape: int) -> Tensor:
        """From 0 up to, and without, `limit`."""
        return torch.tensor([self.randrange(limit) for _ in range(torch.Size(shape).numel())]).view(shape)


class Problem:
    """An LM and a guide whose answers are random, but always the same for one text."""

    def __init__(self, seed: float, words: int, limit: int = 5) -> None:
        self.seed, self.words, self.limit = seed, words, limit

    def next_probs(self, text: Tokens) -> list[float]:
        draw = Draw(f"{self.seed} {list(text)}")
        weights = [draw.expovariate(1) ** 2 + 0.01 for _ in range(self.words)]
        total = sum(weights)
        return [weight / total for weight in weights]

    def next_word(self, words: Sequence[str]) -> dict[str, float]:
        return dict(zip("abcdefgh", self.next_probs([ord(word) for word in words]), strict=False))

    def score(self, text: Tokens) -> float:
        return Draw(f"score {self.seed} {list(text)}").random()

    def ends(self, text: Tokens) -> bool:
        return len(text) >= self.limit

    def model(self, input_ids: Tensor, cache: list[int]) -> SimpleNamespace:
        """Like a real model, it adds to the cache that it is given."""
        cache += input_ids[0].tolist()
        ends = range(len(cache) - input_ids.shape[1] + 1, len(cache) + 1)
        logits = torch.tensor([self.next_probs(cache[:end]) for end in ends], device=input_ids.device).log()
        return SimpleNamespace(logits=logits[None])

    def extend(self, texts: Sequence[Tokens]) -> list[Tokens]:
        draws = (Draw(f"{self.seed} {i} {text}") for i, text in enumerate(texts))
        return [[*text, draw.randrange(self.words)] for text, draw in zip(texts, draws, strict=True)]

    def scores(self, texts: Sequence[Tokens]) -> np.ndarray:
        return np.array([self.score(text) ** 2 + 0.01 for text in texts])

    def outcomes(self, length: int) -> np.ndarray:
        return np.array([self.score([length, prompt]) for prompt in range(4)])


class Writer(Problem):
    """Its texts have different lengths, since the token 0 ends a text."""

    def ends(self, text: Tokens) -> bool:
        return 0 in text[1:] or super().ends(text)

    def next_tokens(self, texts: Sequence[Tokens]) -> list[dict[int, float]]:
        if any(map(self.ends, texts)):
            raise ValueError("a finished text has no next tokens, so the LM must not be asked about it")
        return [dict(enumerate(map(math.log, self.next_probs(text)))) for text in texts]


class Conditional(Problem):
    """An LM, and a CC-LM with two codes."""

    scale, bias = 6.0, torch.tensor([0.1, -0.1])

    def lm(self, text: Tokens) -> Tensor:
        return torch.tensor(self.next_probs(text)).log()

    def under_codes(self, text: Tokens) -> Tensor:
        return torch.stack([self.lm([code, *text]) for code in (-1, -2)])

    def so_far(self, text: Tokens) -> Tensor:
        return torch.stack([self.under_codes(text[:i])[:, token] for i, token in enumerate(text)]).sum(0)

    def choose(self, probs: Tensor, text: Tokens) -> int:
        return int(probs.argmax())


class Proposer(Problem):
    """An LM and a guide for batches of tokens. Its draws look random, and are always the same."""

    def next_log_probs(self, texts: Tensor) -> Tensor:
        return torch.tensor([self.next_probs(text) for text in texts.tolist()], device=texts.device).log()

    def draw_tokens(self, log_probs: Tensor) -> Tensor:
        noise = Draw(self.seed).noise(*log_probs.shape)
        return (log_probs + noise.to(log_probs.device)).argmax(1)

    def log_guide(self, texts: Tensor) -> Tensor:
        return torch.tensor([self.score(text) for text in texts.tolist()], device=texts.device).log()

    def draw_index(self, probs: Tensor) -> int:
        return int((probs.cumsum(0) > 0.6).int().argmax())


class ListedProblem:
    """The toy LM and its guide, as tables of all their texts."""

    def __init__(self, probs: Mapping[Any, list[float]], scores: Mapping[Any, float]) -> None:
        self.probs, self.scores = probs, scores

    def next_probs(self, text: Tokens) -> list[float]:
        if self.ends(text):
            raise ValueError("this text is finished, so the LM must not be asked about it")
        return self.probs[tuple(text)]

    def score(self, text: Tokens) -> float:
        if tuple(text) not in self.scores:
            raise ValueError(f"{text} is not the prompt and the tokens of one path")
        return self.scores[tuple(text)]

    def ends(self, text: Tokens) -> bool:
        self.score(text)
        return tuple(text) not in self.probs


def greedy(logits: Tensor) -> int:
    return int(logits.argmax())


def resample(weights: np.ndarray) -> np.ndarray:
    points = (np.arange(len(weights)) + 0.37) / len(weights)
    return np.searchsorted(np.cumsum(weights / weights.sum()), points)


class Bigrams(nn.Module):
    """The smallest CC-LM: a table of logits for each code and previous token."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(table)
        self.scale, self.bias = nn.Parameter(torch.tensor(1.5)), nn.Parameter(torch.tensor([0.3, -0.2]))

    def forward(self, tokens: Tensor, code: int) -> Tensor:
        return self.table[code, nn.functional.pad(tokens[:, :-1], (1, 0))]


class Layers(nn.Module):
    """The smallest transformer. Its answer also shows the hooks that are on its layers afterwards."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table, self.h = nn.Parameter(table), nn.ModuleList([nn.Tanh(), nn.Softplus(), nn.Sigmoid()])

    def forward(self, tokens: Tensor) -> SimpleNamespace:
        states = nn.Sequential(*self.h)(self.table[tokens])
        return SimpleNamespace(last_hidden_state=states, hooks_left=[each._forward_hooks for each in self.h])


def stretch(layer: int, output: Tensor) -> Tensor:
    return (layer + 2) * output


class Chatter(nn.Module):
    """The smallest LM that is called as a transformers model is: a row of next logits for each token."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(table)

    def forward(self, tokens: Tensor) -> SimpleNamespace:
        return SimpleNamespace(logits=self.table[tokens])


class Policy(nn.Module):
    """The smallest generator: a row of logits for each record. Its samples are its three likeliest tokens."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(table)

    def sample(self, record: int) -> tuple[list[str], list[int]]:
        tokens = self.table[record].topk(3).indices.tolist()
        return ["word " * token for token in tokens], tokens

    def log_likelihood(self, record: int, tokens: list[int]) -> Tensor:
        return self.table[record].log_softmax(0)[tokens]


def reward(record: int, text: str) -> float:
    return math.sin(record + len(text)) ** 2


def run_on_cache(past: list[Tensor]) -> SimpleNamespace:
    """A next-token distribution that depends on all of `past`, and a past that is one position longer."""
    state = torch.stack([layer.sin().sum((1, 2, 3)) for layer in past]).sum(0)  # [B, width]
    longer = [torch.cat([layer, layer[..., -1:, :] / 2], 3) for layer in past]
    return SimpleNamespace(log_q=state.log_softmax(1), state=state, past=longer)


def forward(tokens: Tensor, past: list[Tensor]) -> SimpleNamespace:
    """Like `run_on_cache`, but the new position also depends on the last token."""
    added = tokens[:, -1].view(-1, 1, 1, 1, 1)
    return run_on_cache([torch.cat([layer[..., 1:, :], layer[..., :1, :] * added], 3) for layer in past])


def steer_cache(tokens: Tensor, past: list[Tensor], log_p: Tensor) -> tuple[Tensor, list[Tensor]]:
    output = forward(tokens, [layer.roll(1, 4) + 0.3 for layer in past])
    return output.log_q + log_p, output.past


def likeliest(log_probs: Tensor, tokens: Tensor) -> Tensor:
    return log_probs.argmax(1, keepdim=True)


def first_token_loss(output: SimpleNamespace) -> Tensor:
    return -output.log_q[:, 0]


def step(gradient: Tensor, layer: int) -> Tensor:
    return -gradient / (10 + 5 * layer)


def read(embeddings: Tensor) -> Tensor:
    return 3 * embeddings.tanh()


def head(states: Tensor) -> Tensor:
    return states[:, :2].log_softmax(1)


def cheapest_if_first_is_right(accuracy: np.ndarray, cost: np.ndarray) -> int:
    return int(cost.mean(1).argmin()) if accuracy[0].mean() > 0.4 else -1


def log_value(rows: Tensor) -> Tensor:
    return -(rows.sum(1) % 5) / 4


def next_tokens(rows: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
    if not len(rows) == len(tokens) == len(lengths):
        raise ValueError("next_tokens takes row numbers, and the tokens and lengths of those rows only")
    return (tokens.gather(1, lengths[:, None] - 1)[:, 0] + 1 + rows) % 7


def is_end(tokens: Tensor) -> Tensor:
    return tokens == 0


def grow(tree: Any, b: Tensor, parent: Tensor, new: int, tokens: Tensor) -> None:
    """The text of row b ends after b + 1 tokens. `grown_from` keeps the parents, for the check's message."""
    if b.dtype == torch.bool:
        raise TypeError("tree.grow takes row numbers, and not a mask")
    if not len(b):
        raise ValueError("tree.grow was called with no rows")
    if new < 1 or tree.lengths[:, new].any():
        raise ValueError(f"column {new} holds a node already. Each simulation needs a new column")
    tree.grown_from[b, new] = parent
    tree.token[b, new] = tokens
    tree.lengths[b, new] = tree.lengths[b, parent] + 1
    tree.ends[b, new] = tree.lengths[b, new] > b
    tree.score[b, new] = (tree.phase + 5 * tokens + 3 * b + 2 * tree.lengths[b, new]).double().sin().abs()


def goes_on(tree: Any) -> Tensor:
    """Row b gets b + 2 simulations for each token."""
    rows = torch.arange(len(tree.root), device=tree.root.device)
    return tree.visits[rows, tree.root] <= rows + 2
