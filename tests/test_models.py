"""Language models and guides: caches, fallbacks, kernels, and what each kind of guide accepts."""

import copy
import math
import subprocess
import sys
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

import ctgen
from ctgen.backend import kernels
from ctgen.guides.classifier import similar_lengths
from ctgen.guides.evidence import BUCKETS, HeadWithNgrams
from ctgen.models.texts import Texts
from tests import tiny

CPU = torch.device("cpu")
token_rows = st.lists(st.lists(st.integers(2, 20), min_size=1, max_size=8), min_size=1, max_size=4)
LLAMA = tiny.lm("llama")


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_every_architecture_writes_what_transformers_writes(architecture):
    lm = tiny.lm(architecture)
    results = ctgen.generate(lm, None, tiny.PROMPTS, method=ctgen.Sample(top_k=1), max_new_tokens=8)
    for prompt, result in zip(tiny.PROMPTS, results, strict=True):
        ids = torch.tensor([lm.encode(prompt)])
        theirs = lm.model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=8, do_sample=False, use_cache=False
        )
        assert result.token_ids == theirs[0, ids.shape[1] :].tolist()


@pytest.mark.parametrize(
    "name, cached", [(name, name != "mamba") for name in tiny.ARCHITECTURES if name != "bloom"]
)
def test_a_model_that_the_cache_cannot_serve_falls_back(name, cached):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert tiny.lm(name).cached == cached
    assert any("runs without a cache" in str(warning.message) for warning in said) != cached


class TF32(TorchFunctionMode):
    """Products are rounded as a GPU's are with TF32 on: by about 2^-11, and differently for each shape."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if getattr(function, "__name__", "") in ("linear", "addmm", "matmul", "__matmul__"):
            return result * (1 + 2**-11 * torch.arange(result.numel()).sin().view_as(result))
        return result


def test_tf32_keeps_the_cache_on_and_a_wrong_cache_off(monkeypatch):
    monkeypatch.setenv("CTGEN_STOCK_LAYERS", "1")
    with TF32(), pytest.warns(UserWarning, match="other logits"):
        assert all(tiny.lm(name).cached for name in ("gpt2", "llama", "granite"))
        monkeypatch.setattr("ctgen.backend.architectures.finished_logits", lambda config, logits: logits)
        assert not tiny.lm("granite").cached


def test_a_full_memory_in_the_caches_trial_is_named_and_leaves_the_cache_on():
    def full(*call):
        raise torch.OutOfMemoryError("CUDA out of memory")

    lm = tiny.lm("llama")
    with lm.model.get_input_embeddings().register_forward_hook(full):
        pytest.raises(ctgen.CtgenError, lm.slot_bytes).match("no memory left")
    assert lm.cached


@pytest.mark.skipif(not kernels.can_pack(), reason="this CPU uses PyTorch's own layers")
@pytest.mark.parametrize("cause", ["asked for", "operator gone", "operator changed"])
def test_stock_layers_take_over_and_write_the_same_tokens(cause, monkeypatch):
    monkeypatch.setattr(kernels, "LARGE", 0)

    def run():
        lm = tiny.lm()
        packed = any(isinstance(module, kernels.PackedLinear) for module in lm.model.modules())
        methods = ctgen.PPLMCTS(iterations=8, rollout=2), ctgen.PPLM()
        runs = [ctgen.generate(lm, tiny.head(lm), tiny.PROMPTS, "good", m, max_new_tokens=4) for m in methods]
        return packed, lm.cached, [tiny.tokens(results) for results in runs]

    packed, _, expected = run()
    if cause == "asked for":
        monkeypatch.setenv("CTGEN_STOCK_LAYERS", "1")
    else:
        broken = None if cause == "operator gone" else lambda x, *rest: x @ x.T
        monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", broken)
    assert packed and run() == (False, True, expected)


@pytest.mark.parametrize("answer", [None, {3: -0.1}])
def test_a_black_box_that_returns_no_list_is_named(answer):
    lm = ctgen.BlackBoxLM(lambda texts: answer, tiny.tokenizer())
    with pytest.raises(ctgen.CtgenError, match="must return a list with a dict for each text"):
        ctgen.generate(lm, None, "a", None, ctgen.Sample())


@given(st.lists(token_rows, min_size=1, max_size=4))
def test_the_cache_is_right_whatever_its_slots_held_before(batches):
    reader = LLAMA.open(4 * 9)
    for rows in batches:
        texts = Texts.from_lists(rows, CPU, room=9 - max(map(len, rows)))
        for version in (texts, texts.append(texts.tokens[:, 0])):
            torch.testing.assert_close(
                reader.next_logits(version), LLAMA.next_logits(version), atol=1e-4, rtol=0
            )


def count_tokens(lm):
    seen = []
    lm.slot_bytes()  # its trial is not part of the count
    lm.model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, out: seen.append(inputs[0].numel())
    )
    return seen


@pytest.mark.parametrize("shared", [True, False])
def test_a_left_to_right_guide_costs_one_token_a_node_and_a_head_shares_it(shared):
    lm = tiny.lm()
    guide = tiny.head(lm if shared else tiny.lm(seed=3))
    seen = count_tokens(guide.backbone)
    lm.cheap_rows = guide.cheap_rows = 1  # no guesses
    [result] = ctgen.generate(lm, guide, "a b c", "good", ctgen.PPLMCTS(iterations=20), max_new_tokens=6)
    assert 6 < sum(seen[:-1]) <= result.guide_evals + 3  # the last pass scores the result


@given(token_rows)
def test_a_guide_with_ngrams_scores_cached_tokens_as_it_scores_text(rows):
    table = torch.linspace(-40, 40, 2 * BUCKETS).sin().view(-1, 2)
    guide = HeadWithNgrams(LLAMA, torch.eye(2, 16), torch.zeros(2), table, ["bad", "good"])
    texts = Texts.from_lists(rows, CPU, room=1)
    ended = texts.append(torch.zeros_like(texts.lengths))
    alone = torch.cat([guide.log_probs([" ".join(tiny.WORDS[t] for t in row)]) for row in rows])
    torch.testing.assert_close(guide.open(LLAMA.open(texts.slots.numel()))(ended), alone, atol=1e-4, rtol=0)


def test_a_classifier_score_does_not_depend_on_batch_mates():
    guide = tiny.classifier()
    torch.testing.assert_close(guide(tiny.PROMPTS), torch.cat([guide(prompt) for prompt in tiny.PROMPTS]))


@given(st.lists(st.integers(1, 40), max_size=30), st.integers(0, 50), st.integers(0, 200))
def test_groups_hold_every_text_once_within_their_limits(lengths, padding, tokens):
    groups = list(similar_lengths(lengths, padding, tokens))
    assert sorted(i for group in groups for i in group) == list(range(len(lengths)))
    for group in groups:
        area = len(group) * max(lengths[i] for i in group)
        assert area - sum(lengths[i] for i in group) <= padding and (area <= tokens or len(group) == 1)


@pytest.mark.skipif(not kernels.can_pack(), reason="this CPU uses PyTorch's own layers")
def test_packed_layers_match_plain_ones_in_value_gradient_and_after_a_change():
    plain = torch.nn.Linear(5, 3).requires_grad_(False)
    packed, x = kernels.PackedLinear(plain), torch.randn(2, 4, 5, requires_grad=True)
    for _ in range(2):
        torch.testing.assert_close(packed(x.detach()), plain(x.detach()))
        torch.testing.assert_close(*(torch.autograd.grad(f(x).square().sum(), x)[0] for f in (packed, plain)))
        plain.weight.mul_(2)
    torch.testing.assert_close(copy.deepcopy(packed)(x), plain(x))


def black_box(lm, k):
    def top_log_probs(rows):
        best = lm.next_logits(Texts.from_lists(rows, CPU)).log_softmax(1).topk(k)
        return [
            dict(zip(*row, strict=True))
            for row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]

    return ctgen.BlackBoxLM(top_log_probs, lm.tokenizer)


def test_a_black_box_with_k_tokens_is_searched_like_the_model_with_k_children():
    def run(lm, children):
        method = ctgen.PPLMCTS(iterations=15, children=children, repetition_penalty=1)
        return tiny.tokens(ctgen.generate(lm, tiny.hashed, tiny.PROMPTS, None, method, max_new_tokens=5))

    assert run(black_box(LLAMA, 4), 50) == run(LLAMA, 4)


@pytest.mark.parametrize(
    "answer, message",
    [({}, "at least one"), ({999: -1.0}, "not a token id"), ({3: 0.4}, "not a log-probability")],
)
def test_bad_answers_of_a_black_box_are_named(answer, message):
    lm = ctgen.BlackBoxLM(lambda rows: [answer] * len(rows), tiny.tokenizer())
    with pytest.raises(ctgen.CtgenError, match=message):
        ctgen.generate(lm, tiny.hashed, "a")


@pytest.mark.parametrize(
    "answer, labels, target",
    [
        (0.25, None, "anything"),
        (0.75, ["no", "yes"], "NO"),
        ([0.25, 0.75], None, 0),
        ({"a": 0.75, "b": 0.25}, None, "B"),
    ],
)
def test_every_form_of_function_guide(answer, labels, target):
    guide = ctgen.load_guide(lambda texts: [answer] * len(texts), labels=labels)
    assert ctgen.generate(LLAMA, guide, "a", target, max_new_tokens=1)[0].score == pytest.approx(0.25)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda texts: [math.nan] * len(texts), "returned nan"),
        (lambda texts: [1.5 if len(text) > 1 else 0.5 for text in texts], "returned 1.5"),
        (lambda texts: 0.5, "for each text"),
        (lambda texts: ["good"] * len(texts), "must return probabilities"),
    ],
)
def test_bad_answers_of_a_function_are_named(function, message):
    with pytest.raises(ctgen.CtgenError, match=message):
        ctgen.generate(LLAMA, function, "a")


def test_a_product_multiplies_its_guides():
    first, second = tiny.head(LLAMA), ctgen.BagOfWords({"x": ["a"], "y": ["c", "d"]})
    [result] = ctgen.generate(LLAMA, ctgen.Product(first, second), "b e", "Good+y", max_new_tokens=4)
    text = result.prompt + result.text
    assert result.target == "Good+y"
    assert result.score == pytest.approx((first(text)[0, 1] * second(text)[0, 1]).item(), abs=1e-5)


def test_the_toy_posterior_is_bayes_rule():
    lm = ctgen.ToyLM.reviews()
    posterior = lm.posterior(ctgen.toy_sentiment(), "the film was truly", "positive", 2)
    expected = {"great": 0.6 * 0.95 / 0.59, "dull": 0.4 * 0.05 / 0.59}
    assert {lm.decode(x): p for x, p in posterior.items()} == pytest.approx(expected)


def test_import_is_quick_and_the_core_needs_no_training_library():
    def loaded(code):
        command = [sys.executable, "-c", f"import sys, ctgen; {code}; print(*sys.modules)"]
        return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())

    assert "torch" not in loaded("import ctgen.cli")
    assert not loaded("ctgen.generate") & {
        "datasets",
        "peft",
        "matplotlib",
        "ctgen.training",
        "ctgen.evaluation",
    }


def test_every_public_name_exists():
    assert all(callable(getattr(ctgen, name)) for name in ctgen.__all__)


@given(st.floats(0.01, 0.99), st.floats(0.2, 5))
def test_tempering_divides_the_log_odds_whether_or_not_labels_compete(p, temperature):
    expected = torch.tensor(p).logit().div(temperature).sigmoid().item()
    for verdict in (p, [p, 1 - p]):
        guide = ctgen.Tempered(lambda texts, verdict=verdict: [verdict] * len(texts), temperature)
        assert guide(["a"])[0, 0].item() == pytest.approx(expected, abs=1e-4)


def test_gpt2_reads_its_cache_in_place_and_long_texts_still_go_as_a_block():
    lm = tiny.lm()
    texts = Texts.from_lists([[2 + i % 20 for i in range(40)], [4, 5, 6]], lm.device, room=1)
    reader = lm.open(texts.slots.numel())
    assert reader.cache.in_place and not tiny.lm("llama").open(1).cache.in_place
    for each in (texts, texts.append(torch.tensor([7, 8]))):
        assert torch.allclose(reader.next_logits(each), lm.next_logits(each), atol=1e-4)
