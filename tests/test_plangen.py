"""PlanGen's own logic: the CRF, plans, the delexicaliser and the metrics."""

import itertools
import math

import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st

import ctgen
from ctgen.plangen import crf, metrics
from ctgen.plangen.delexicalise import delexicalise, keeps_values
from ctgen.plangen.linearise import linearise
from ctgen.plangen.planner import plan_from
from ctgen.plangen.records import Record, Slot
from ctgen.plangen.training.planner import labels_of
from ctgen.plangen.training.reinforce import advantages, reward

PIE = ctgen.as_record(
    [
        ("Lantern_Pie", "region", "Upper_Vale"),
        ("Upper_Vale", "leaderName", '"Åsa Brandt"'),
        ("Upper_Vale", "leaderName", "Tom_Reed"),
        ("Lantern_Pie", "made (day, year)", "1932-03-15"),
    ]
)
plans = st.integers(1, 7).flatmap(lambda n: st.permutations(range(n))).map(tuple)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(1, 4), st.integers(0, 999))
def test_the_normaliser_and_viterbi_equal_enumeration(lengths, labels, seed):
    rng = torch.Generator().manual_seed(seed)
    emissions, transitions = (
        torch.randn(len(lengths), 4, labels, generator=rng),
        torch.randn(labels, labels, generator=rng),
    )
    normalisers = crf.log_normaliser(emissions, transitions, torch.tensor(lengths))
    for row, n in enumerate(lengths):
        scores = {
            y: sum(emissions[row, i, y[i]].item() for i in range(n))
            + sum(transitions[move].item() for move in itertools.pairwise(y))
            for y in itertools.product(range(labels), repeat=n)
        }
        assert normalisers[row] == pytest.approx(math.log(sum(map(math.exp, scores.values()))), abs=1e-4)
        best = crf.viterbi(emissions[row, :n], transitions)
        assert tuple(best) == max(scores, key=scores.get)
        padded = torch.tensor([best + [0] * (4 - n)])
        found = crf.path_scores(emissions[row, None], transitions, torch.tensor([n]), padded)
        assert found.item() == pytest.approx(scores[tuple(best)], abs=1e-4)


@given(plans, st.integers(1, 7))
def test_a_plan_survives_being_turned_into_labels(order, told):
    assert plan_from(labels_of(order[:told], len(order)), [0] * len(order)) == order[:told]


def test_keys_of_one_position_go_by_their_expected_position():
    assert plan_from([2, 1, 2, 0, 2], [2.4, 1, 1.9, 0, 2.4]) == (1, 2, 0, 4)
    assert plan_from([0, 0], [2, 1]) == (1, 0)


@given(st.permutations(range(4)))
def test_the_names_of_a_plan_spell_it(plan):
    if plan.index(1) < plan.index(2):
        assert PIE.plan_of([PIE.slots[place].key for place in plan]) == tuple(plan)
    assert PIE.plan_of(",".join(PIE.names(plan))) == PIE.plan_of(PIE.names(plan)) == tuple(plan)


def test_plans_are_read_in_any_case_and_bad_ones_are_named():
    assert PIE.plan_of(" LEADER name , region,") == (1, 0)
    assert ctgen.as_record({"Name": "Ada", "a": 1, "b": 2}).plan_of("name,b,a") == (1, 0)
    for plan, message in [
        ("colour", "choose from: region, leaderName, leaderName#2"),
        ("region,region", "more often"),
        ("", "no fact"),
    ]:
        with pytest.raises(ctgen.CtgenError, match=message):
            PIE.plan_of(plan)


@given(plans)
def test_the_delexicaliser_finds_the_order_of_a_templated_text(plan):
    values = ["Oslo", "New Oslo", "12.50", "1,200", "Zürich", "the Red Fox", "120"]
    record = Record(tuple(Slot("Thing", f"key{i}", values[i]) for i in range(len(plan))))
    text = "Thing: " + "; then ".join(values[place] for place in plan)
    assert delexicalise(record, text) == plan and metrics.follows(record, plan, text)
    assert metrics.follows(record, plan[::-1], text) == (len(plan) == 1)


@pytest.mark.parametrize(
    "text, plan, whole",
    [
        (
            "Lantern pie, of March 15th, 1932, is from Upper Vale, led by Tom Reed and Asa Brandt.",
            (3, 0, 2, 1),
            True,
        ),
        ("Tom Reed leads Upper Vale, the home of Lantern Pie.", (2, 0), True),
        ("Lantern Pie is from Upper Vale, led by Mr Reed.", (0, 2), False),
        ("Nothing here.", (), True),
    ],
)
def test_the_delexicaliser_on_prose(text, plan, whole):
    assert delexicalise(PIE, text) == plan and keeps_values(PIE, plan, text) == whole


def test_the_generator_reads_the_plan_in_either_style():
    assert (
        linearise(PIE, (2, 1, 0))
        == "in order: Upper Vale: leader name = Tom Reed; leader name = Åsa Brandt. "
        "Lantern Pie: region = Upper Vale."
    )
    assert linearise(PIE, (3, 0), "suffix").endswith("1932-03-15. plan: made (day, year); region")
    assert linearise(PIE, None).startswith("any order: Lantern Pie: region")


@given(plans, st.randoms(use_true_random=False))
def test_s_bleu_is_one_only_for_the_plan_itself(plan, rng):
    other = tuple(rng.sample(plan, rng.randint(0, len(plan))))
    assert metrics.plan_bleu(plan, plan) == pytest.approx(1)
    assert other == plan or 0 <= metrics.plan_bleu(plan, other) < 0.99


@given(
    st.lists(
        st.lists(st.text("ab c", min_size=9, max_size=30), min_size=2, max_size=4), min_size=1, max_size=5
    )
)
def test_bleu_from_counts_is_sacrebleus(groups):
    texts, references = [group[0] for group in groups], [group[1:] for group in groups]
    expected = sacrebleu.corpus_bleu(texts, list(itertools.zip_longest(*references))).score
    assert metrics.bleu(texts, references) == pytest.approx(expected)


def test_parent_on_a_case_worked_by_hand():
    record = Record((Slot("a", "key", "b x"),), ("a b c d", "x x b b a a"))
    # Against "a b c d", the n-grams of "a b c x" that it lacks earn their share of table words.
    precision = (4 / 4 * (2 + 1 / 2) / 3 * (1 + 2 / 3) / 2 * 3 / 4) ** 0.25
    reference_recall = (2 / 2 * 1.5 / 1.5 * (2 / 3) / 1 * metrics.TINY) ** 0.25
    recall = math.sqrt(reference_recall * 1)
    assert metrics.parent("a b c x", record) == pytest.approx(2 * precision * recall / (precision + recall))
    assert metrics.parent("a b c d", record) == pytest.approx(2 / (1 + 0.75**-0.5))
    assert metrics.parent("", record) < 0.001


def test_meteor_matches_stems_and_needs_no_download():
    scores = [
        metrics.meteor(text, ["the dog runs home"]) for text in ("the dogs running home", "the cat runs home")
    ]
    assert scores[0] > 0.99 > 0.7 > scores[1]


def test_the_reward_and_its_baseline():
    text = "Tom Reed leads Upper Vale, the home of Lantern Pie."
    assert reward(PIE, (2, 0), text, text) == pytest.approx(2) and reward(PIE, (0, 2), text, text) < 1.8
    assert advantages(torch.tensor([[1.0, 2, 3], [5, 5, 5]])).tolist() == [[-1.5, 0, 1.5], [0, 0, 0]]
