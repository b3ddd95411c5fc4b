"""What saves the search time: each shortcut must save model work, and change no token and no count."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ctgen
from ctgen.backend.tensors import rows_by, top_k
from ctgen.generation import Run
from ctgen.methods.mcts.search import Search
from ctgen.methods.mcts.shortcuts.ahead import SearchAhead
from ctgen.methods.mcts.shortcuts.doubling import follow, sum_along
from ctgen.methods.mcts.shortcuts.trails import SearchWithTrails
from tests import tiny
from tests.test_search import mixed, prompt_lists, when_sure


def searched(kind, method, lm, guide, prompts, length, batch_size, target=None):
    """The continuations, and the size of each pass of the LM and of the guide."""
    search = kind(
        method, Run(lm, guide, prompts, target, method, length, 0, batch_size).job, method.chooser()
    )
    lm_passes, guide_passes, next_logits, scorer = [], [], search.reader.next_logits, search.scorer
    search.reader.next_logits = lambda texts: lm_passes.append(len(texts)) or next_logits(texts)
    search.scorer = lambda texts: guide_passes.append(len(texts)) or scorer(texts)
    return dict(search.run()), lm_passes, guide_passes


@pytest.mark.slow
@given(prompt_lists, st.integers(0, 99), st.integers(1, 30), st.integers(1, 20), st.integers(1, 9), st.data())
def test_scoring_ahead_changes_nothing(prompts, seed, iterations, children, length, data):
    lm, guide = ctgen.ToyLM.random(2 + seed % 14, seed), ctgen.load_guide(tiny.hashed)
    lm.cheap_rows, guide.cheap_rows = (data.draw(st.sampled_from([1, 2, 8, 64])) for _ in range(2))
    rollout, ask_every = data.draw(st.sampled_from([(0, None), (1, None), (4, None), (3, 1), (5, 2)]))
    method = ctgen.PPLMCTS(
        iterations=iterations,
        children=children,
        rollout=rollout,
        rollout_policy="sample" if seed % 3 == 0 else "greedy",
        stop=(when_sure if seed % 5 else (lambda r: (r.visits + r.budget + r.steps) % 2 == 0))
        if ask_every
        else None,
        value=data.draw(st.sampled_from([None, mixed])),
        enough=data.draw(st.sampled_from([None, lambda roots: roots.leader_value > 0.6])),
        ask_every=ask_every,
        return_trees=seed % 2 == 0,
    )
    prompts, batch_size = [prompt.replace("c", "a") for prompt in prompts], data.draw(st.integers(1, 3))
    plain, ahead = (
        searched(k, method, lm, guide, prompts, length, batch_size) for k in (Search, SearchAhead)
    )
    assert ahead[0] == plain[0]


@pytest.mark.parametrize(
    "architecture, rollout", [("gpt2", 0), ("llama", 0), ("gpt2", "adaptive"), ("llama", 4)]
)
def test_scoring_ahead_saves_passes_of_cached_models(architecture, rollout):
    lm, method = tiny.lm(architecture), ctgen.PPLMCTS(iterations=25, rollout=rollout)
    lm.cheap_rows = 16
    sizes = tiny.head(lm), tiny.PROMPTS[:2], 8, 1, "good"
    plain, ahead = (searched(kind, method, lm, *sizes) for kind in (Search, SearchAhead))
    assert ahead[0] == plain[0] and max(ahead[1] + ahead[2]) <= 16
    assert len(ahead[1]) < 0.6 * len(plain[1]) and len(ahead[2]) < 0.6 * len(plain[2])


def test_a_function_is_never_asked_about_a_guess():
    lm, method = tiny.lm(), ctgen.PPLMCTS()
    lm.cheap_rows = 16
    made, _, guide_passes = searched(SearchAhead, method, lm, tiny.hashed, ["a b"], 5, 1)
    assert sum(guide_passes) == made[0].guide_evals


@pytest.mark.slow
@given(prompt_lists, st.integers(0, 99), st.integers(2, 6), st.sampled_from([None, 1, 2, 3]), st.data())
def test_trails_change_nothing(prompts, seed, rollout, ask_every, data):
    method = ctgen.PPLMCTS(
        iterations=data.draw(st.integers(1, 20)),
        alpha=data.draw(st.sampled_from([1.0, 0.8])),
        rollout=rollout,
        rollout_policy=data.draw(st.sampled_from(["greedy", "sample"])),
        stop=when_sure if ask_every else None,
        ask_every=ask_every,
    )
    sizes = ctgen.ToyLM.random(3, seed), tiny.hashed, prompts, 9, 2
    assert searched(SearchWithTrails, method, *sizes)[0] == searched(Search, method, *sizes)[0]


@pytest.mark.slow
def test_trails_save_steps_of_the_lm_and_questions_to_the_guide():
    method = ctgen.PPLMCTS(iterations=12, rollout=6, stop=lambda rollouts: False)
    sizes = tiny.lm("llama"), tiny.classifier(), tiny.PROMPTS, 12, 2, "good"
    plain, kept = (searched(kind, method, *sizes) for kind in (Search, SearchWithTrails))
    assert kept[0] == plain[0] and sum(kept[1]) < 0.8 * sum(plain[1]) and sum(kept[2]) < 0.8 * sum(plain[2])


@pytest.mark.parametrize(
    "kind, options", [(SearchWithTrails, {"rollout": 4, "alpha": 0.9}), (SearchAhead, {})]
)
def test_a_shortcut_is_taken_only_when_memory_is_plentiful(kind, options, monkeypatch):
    lm, method = tiny.lm(), ctgen.PPLMCTS(**options)
    lm.cheap_rows = 16
    job = Run(lm, tiny.hashed, "a", None, method, 5, 0, 1).job
    assert type(method.search(job)) is kind
    monkeypatch.setattr("ctgen.methods.mcts.method.free_memory", lambda device: 0)
    assert type(method.search(job)) is Search


@pytest.mark.parametrize("kind", [Search, SearchWithTrails])
def test_no_slot_is_computed_twice(kind):
    """Two owners for one slot would give the right tokens, but run the model again."""
    lm, tokens, method = tiny.lm(), [], ctgen.PPLMCTS(iterations=12, rollout=4)
    lm.end_tokens = ()
    search = kind(method, Run(lm, tiny.hashed, "a", None, method, 12, 0, 1).job, method.chooser())
    lm.model.get_input_embeddings().register_forward_hook(lambda *call: tokens.append(call[1][0].numel()))
    list(search.run())
    assert len(tokens) > 50 and set(tokens) == {1}


def test_a_head_on_the_lm_shares_the_passes_of_the_roll_outs():
    def run(shares):
        lm, passes, method = tiny.lm(), [], ctgen.PPLMCTS(iterations=10, rollout=3)
        lm.cheap_rows = 1
        search = method.search(Run(lm, tiny.head(lm), tiny.PROMPTS, "good", method, 8, 0, 5).job)
        search.shares_passes &= shares
        lm.model.get_input_embeddings().register_forward_hook(lambda *call: passes.append(1))
        return dict(search.run()), len(passes)

    (shared, few), (apart, many) = run(True), run(False)
    assert shared == apart and few < many


def test_a_stopped_roll_out_holds_up_no_other_row():
    """In lock-step, every simulation with one long roll-out would cost ten passes."""
    lm, prompts = ctgen.ToyLM.random(4, 0), [f"{a} {b} {c}" for a in "ab" for b in "abcd" for c in "abcd"]
    lm.end_tokens = ()

    def passes(stop):
        method = ctgen.PPLMCTS(iterations=20, rollout=10, stop=stop, ask_every=10)
        _, sizes, _ = searched(Search, method, lm, tiny.hashed, prompts, 14, 16)
        return len(sizes), sum(sizes)

    (few, some_rows), (many, all_rows) = passes(lambda r: r.scores[:, 0] > 0.2), passes(lambda r: False)
    assert some_rows < 0.5 * all_rows and few < 0.55 * many


@given(st.lists(st.integers(-1, 60), min_size=1, max_size=70))
def test_doubling_equals_walking(draws):
    step = [min(draw, node - 1) if draw % 3 == 0 else node - 1 for node, draw in enumerate(draws)] + [-1]
    walks = [[node] for node in range(len(step))]
    for walk in walks:
        while step[walk[-1]] >= 0:
            walk.append(step[walk[-1]])
    values = [*draws, 0]
    assert follow(torch.tensor([step]))[0].tolist() == [walk[-1] for walk in walks]
    sums = sum_along(torch.tensor([step]), torch.tensor([values]))[0].tolist()
    assert sums == [sum(values[node] for node in walk) for walk in walks]


@given(st.integers(0, 99), st.integers(60, 6000), st.integers(1, 60), st.sampled_from([0, 0.99]))
def test_top_k_equals_torchs(seed, width, k, ruled_out):
    generator = np.random.default_rng(seed)
    scores = torch.tensor(generator.permutation(3 * width).reshape(3, width)).float()
    scores[torch.tensor(generator.random((3, width)) < ruled_out)] = -torch.inf
    scores[0, -1] = 1e6  # among the tokens that fill no group
    values, tokens = top_k(scores, k)
    assert torch.equal(values, scores.topk(k).values) and torch.equal(scores.gather(1, tokens), values)
    assert all(len(set(row)) == k for row in tokens.tolist())


@given(st.lists(st.integers(0, 4), max_size=20))
def test_rows_are_grouped_by_key(keys):
    groups = [group.tolist() for group in rows_by(torch.tensor(keys, dtype=torch.long), 5)]
    assert groups == [[row for row, key in enumerate(keys) if key == wanted] for wanted in range(5)]
