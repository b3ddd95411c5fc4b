"""Nothing is reused that may have changed: fingerprints, the rule for resuming, and shared passes."""

import dataclasses
import functools
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ctgen
from ctgen.files.fingerprints import fingerprint
from ctgen.files.resuming import check_resumable, settings_of
from ctgen.guides.classifier import Classifier
from ctgen.guides.distilled import DistilledGuide, ValueHead
from ctgen.guides.ngrams import BUCKETS, NgramClassifier
from ctgen.models.transformer import TransformerLM
from tests import tiny


def test_the_same_things_made_twice_have_the_same_fingerprints():
    def marks():
        lm, pairs = tiny.every_method()
        del pairs["mcts roll-outs"]  # it has a function of the test's
        return [fingerprint(lm), *map(fingerprint, pairs.values())]

    first = marks()
    assert first == marks() and all(mark.known for mark in first) and len(set(first)) == len(first)


def test_neither_use_nor_a_move_changes_a_fingerprint(folders):
    lm, guide = ctgen.load_lm(folders / "lm"), ctgen.load_guide(folders / "guide")
    before = fingerprint([lm, guide])
    ctgen.generate(lm, guide, "a b", "good", ctgen.PPLMCTS(iterations=3), max_new_tokens=2)
    guide.tokenizer(["a", "b c"], padding=True, truncation=True, max_length=1)
    shutil.copytree(folders, "moved")
    moved = [ctgen.load_lm("moved/lm"), ctgen.load_guide("moved/guide")]
    assert before.known and before == fingerprint([lm, guide]) == fingerprint(moved)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_every_architecture_is_known_and_stays_so(architecture):
    lm = tiny.lm(architecture)
    before = fingerprint(lm)
    lm.model(torch.tensor([[2, 3]]), output_hidden_states=True)  # transformers adds hooks for this
    assert fingerprint(lm).matches(before)


def test_a_gpu_gives_the_fingerprint_of_the_cpu(cuda):
    assert fingerprint(tiny.head(tiny.lm(device=cuda))).matches(fingerprint(tiny.head(tiny.lm())))


@given(st.integers(0, BUCKETS - 1), st.integers(0, 1))
def test_any_one_number_of_an_ngram_table_counts(row, column):
    guide = NgramClassifier(torch.zeros(BUCKETS, 2), torch.zeros(2), ["bad", "good"])
    before = fingerprint(guide)
    guide.weight.data[row, column] = 1e-6
    assert not fingerprint(guide).matches(before)


EDITS = {
    "a weight": (tiny.lm, lambda lm: lm.weights[4].data[1, 1].add_(1e-4)),
    "the config": (tiny.lm, lambda lm: setattr(lm.config, "layer_norm_epsilon", 0.1)),
    "the template": (tiny.lm, lambda lm: setattr(lm.tokenizer, "chat_template", tiny.TEMPLATE)),
    "the end tokens": (tiny.lm, lambda lm: setattr(lm, "end_tokens", (0, 3))),
    "the tokenizer": (tiny.classifier, lambda guide: setattr(guide, "tokenizer", tiny.tokenizer(start=True))),
    "the labels": (tiny.classifier, lambda guide: setattr(guide, "labels", ("good", "bad"))),
    "the scale": (tiny.cc_lm, lambda guide: setattr(guide, "scale", 1.0)),
    "the bias": (tiny.cc_lm, lambda guide: guide.bias.neg_()),
    "the backbone": (lambda: tiny.head(tiny.lm()), lambda guide: guide.backbone.weights[0].mul_(2)),
    "the table": (lambda: ctgen.load_task("amazon").guide("guide"), lambda guide: guide.table[1, 1].add_(1)),
    "the temperature": (
        lambda: ctgen.Tempered(tiny.classifier(), 0.5),
        lambda guide: setattr(guide, "temperature", 0.50001),
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_every_part_of_a_model_counts(name):
    make, edit = EDITS[name]
    model = make()
    before = fingerprint(model)
    edit(model)
    assert before.known and fingerprint(model).known and not fingerprint(model).matches(before)


class MyClassifier(Classifier):
    def parts(self):
        return {}


class MyThreshold(ctgen.Threshold):
    pass


class TupleRule(NamedTuple):
    level: float

    def __call__(self, rollouts):
        return rollouts.scores[:, -1] > self.level


def changed(model, change):
    change(model)
    return model


USERS_OWN = {
    "function": lambda: ctgen.PPLMCTS(value=lambda rollouts: rollouts.scores[:, -1]),
    "wrapper": lambda: ctgen.PPLMCTS(select=functools.wraps(ctgen.puct)(lambda *given: -ctgen.puct(*given))),
    "partial": lambda: ctgen.PPLMCTS(select=functools.partial(ctgen.puct)),
    "rule's subclass": lambda: ctgen.PPLMCTS(rollout=2, stop=MyThreshold()),
    "named tuple": lambda: ctgen.PPLMCTS(rollout=2, stop=TupleRule(0.5)),
    "class": lambda: [MyThreshold],
    "guide's subclass": lambda: MyClassifier(tiny.classifier().model, tiny.tokenizer()),
    "function in a product": lambda: ctgen.Product(tiny.classifier(), ctgen.Tempered(tiny.hashed, 2)),
    "replaced method": lambda: changed(tiny.classifier(), lambda guide: setattr(guide, "log_probs", print)),
    "hook": lambda: changed(tiny.lm(), lambda lm: lm.body.register_forward_hook(lambda *_: None)),
    "black box": lambda: ctgen.BlackBoxLM(print, tiny.tokenizer()),
    "toy": ctgen.ToyLM.reviews,
}


@pytest.mark.parametrize("name", USERS_OWN)
def test_what_holds_a_users_code_is_unknown_and_never_resumed(name):
    mark = fingerprint(USERS_OWN[name]())
    assert not mark.known and changes({"it": mark}, {"it": mark}) == "it"


def changes(stored, wanted):
    """The settings that a refusal names."""
    try:
        check_resumable(json.loads(json.dumps(stored)), wanted, Path("out"), "")
    except ctgen.CtgenError as error:
        return str(error).partition("(")[2].partition(")")[0]
    return ""


SETTINGS = st.dictionaries(st.sampled_from("abc"), st.sampled_from([1, 2, "x", (1,), (1, 2)]))


@given(SETTINGS, SETTINGS)
def test_settings_must_be_equal_whichever_side_has_them(stored, wanted):
    different = {key for key in "abc" if stored.get(key) != wanted.get(key)}
    assert set(changes(stored, wanted).replace(", ", "")) == different
    assert changes({"inner": stored}, {"inner": wanted}) == ("inner" if different else "")


def test_a_setting_that_a_stored_run_lacks_must_have_its_default():
    @dataclasses.dataclass(frozen=True)
    class Later:
        width: int = 4
        search: type | None = None

    stored = {"methods": {"a": {"method": "Later"}}}
    assert changes(stored, {"methods": {"a": settings_of(Later())}}) == ""
    for other in (Later(width=0), Later(width=5), Later(search=MyThreshold)):
        assert changes(stored, {"methods": {"a": settings_of(other)}}) == "methods"


def test_a_head_shares_the_passes_of_an_equal_lm_until_that_changes(monkeypatch):
    lm, head = tiny.lm(), tiny.head(tiny.lm())
    assert head.sits_on(lm)
    with monkeypatch.context() as patch:
        patch.delattr(torch, "equal")  # so the answer must have been kept
        assert head.sits_on(lm)
    lm.weights[4][1, 1] += 1e-3
    assert not head.sits_on(lm) and head.sits_on(tiny.lm())
    assert not head.sits_on(TransformerLM(head.backbone.model, tiny.tokenizer(tiny.WORDS[::-1])))


def test_generating_hashes_nothing(monkeypatch):
    monkeypatch.delattr("xxhash.xxh3_128_hexdigest")
    task = ctgen.load_task("amazon")
    method = ctgen.PPLMCTS(iterations=2)
    assert ctgen.generate(task.lm(), task.guide("guide"), "It was", "positive", method, max_new_tokens=2)[
        0
    ].text


@pytest.mark.parametrize("kind", ["head", "distilled"])
@pytest.mark.parametrize(
    "method", [ctgen.PPLMCTS(iterations=8, c_puct=0.5), ctgen.SMC(particles=4)], ids=["mcts", "smc"]
)
@pytest.mark.filterwarnings("ignore:.*is a chat model")
def test_a_plain_prompt_gives_the_same_beside_a_chat_as_alone(kind, method):
    """The stop string cuts a token, so the guide scores the tokens and the decoded text differently."""
    lm = ctgen.load_task("amazon", device="cpu").lm()
    lm.tokenizer.chat_template = "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    lm = TransformerLM(lm.model, lm.tokenizer)
    guide = ctgen.load_task("amazon", device="cpu").guide("guide")
    if kind == "distilled":
        torch.manual_seed(0)
        width = lm.config.hidden_size
        guide = DistilledGuide(lm, ValueHead(2 * width, lm.vocab_size, width, 2), guide.labels, True)

    def results(prompts):
        found = ctgen.generate(lm, guide, prompts, "negative", method, max_new_tokens=8, stop_strings=["e "])
        return [(result.text, result.score) for result in found]

    plain, chat = ["The book was", "I think that", "This is", "My son"], [tiny.chat("Is it good?")]
    alone = results(plain) + results(chat)
    assert results(plain + chat) == [(text, pytest.approx(score, abs=1e-5)) for text, score in alone]
