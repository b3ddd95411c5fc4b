"""The project's open harness: benches, logs, replays, sweeps and submissions."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.course.project import contrasts, line, sweeps
from ctgen.course.project.submissions import submissions_in
from ctgen.experiments.summaries import compare
from ctgen.files import paths
from tests import tiny

SOLUTIONS = paths.NOTEBOOKS / "solutions" / "project"


@pytest.fixture(scope="module")
def toy():
    return project.Bench(tiny.lm(), tiny.classifier(), tiny.head(tiny.lm(seed=3)), tiny.PROMPTS, tokens=4)


def search(**settings):
    return ctgen.PPLMCTS(iterations=6, **settings)


def test_no_two_benches_share_a_product_and_a_seed_draws_another_test():
    products = json.loads((paths.DATA / "prompts" / "project.json").read_text())["products"]
    for name, others in [("practice", "tuning"), ("tuning", "test"), ("test", "practice")]:
        prompts = project.bench(name).prompts
        assert len(set(prompts)) == len(prompts)
        assert all(set(re.findall(r"\w+", prompt)) & set(products[name]) for prompt in prompts)
        assert set(products[name]).isdisjoint(products[others])
    first, again, other = (project.bench("test", 20, seed).prompts for seed in (7, 7, 0))
    assert first == again and len(set(first) & set(other)) < 5


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda b: project.bench("tuning", 301), "has 300 prompts"),
        (lambda b: project.bench("tuning", seed=1), "only the test"),
        (lambda b: project.Bench(b.lm, b.guide, b.judge, "one prompt"), "list of prompts"),
        (lambda b: project.Bench(b.lm, b.guide, b.judge, ["a"], ["happy"]), "unknown target"),
        (lambda b: project.sweep({"mine": lambda r: r}, b, "out"), "not a method"),
        (lambda b: project.sweep({"a": search()}, b, "out", against="b"), "choose from: a"),
        (lambda b: project.sweep({"a": search()}, b, "out", seeds=[1, 1]), "different whole numbers"),
        (lambda b: project.sweep({"a": search(), "b": ctgen.GeDi()}, b, "out"), "class-conditional"),
        (lambda b: project.log(b, project.BASELINE), "no stop or value rule"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(toy, call, message):
    with pytest.raises(ctgen.CtgenError, match=message):
        call(toy)
    assert not Path("out").exists()


def test_a_log_has_the_guides_scores_for_its_own_texts(toy):
    log = project.log(toy, search(rollout=2))
    made = ctgen.generate(toy.lm, toy.guide, toy.prompts, toy.targets, search(rollout=2), max_new_tokens=4)
    assert len(log) == sum(result.guide_evals for result in made)
    for row in log.sample(15, random_state=0).itertuples():
        steps = range(len(row.rollout_tokens) + 1)
        texts = [toy.lm.decode(row.tokens + row.rollout_tokens[:n]) for n in steps]
        assert row.scores == pytest.approx(toy.guide(texts)[:, row.target].tolist(), abs=1e-4)
        assert (row.text, len(row.entropy)) == (texts[0], len(row.rollout_tokens))
        assert len(row.tokens) + row.remaining == len(toy.lm.encode(toy.prompts[row.seed])) + 4
    assert set(log.parent) <= {*log.text, *(toy.lm.decode(toy.lm.encode(prompt)) for prompt in toy.prompts)}


@pytest.mark.parametrize("ask_every", [None, 2])
def test_a_replay_shows_a_rule_what_the_search_shows_it(toy, ask_every):
    def seen_in(run):
        seen = set()

        def spy(r):
            for i, length in enumerate(r.length.tolist()):
                assert not r.tokens[i, length:].any()
                counts = (int(x[i]) for x in (r.remaining, r.depth, r.visits, r.budget, r.target, r.seed))
                seen.add((*r.tokens[i, :length].tolist(), r.steps, r.scores.shape[1], *counts))
            return r.scores[:, -1]

        run(search(rollout=3, value=spy, ask_every=ask_every))
        return seen

    log, seeds = project.log(toy, search(rollout=3)), range(len(toy.prompts))
    assert seen_in(lambda m: project.replay({"m": m}, log)) == seen_in(
        lambda m: ctgen.generate(toy.lm, toy.guide, toy.prompts, toy.targets, m, max_new_tokens=4, seed=seeds)
    )


def test_a_replay_scores_the_order_of_siblings_and_counts_the_questions(toy):
    log = project.log(toy, search(rollout=3))
    methods = {
        **project.fixed(0, 3),
        "reversed": search(rollout=3, value=lambda r: 1 - r.scores[:, -1]),
        "flat": search(value=lambda r: 0 * r.scores[:, -1]),
        "always": search(rollout=3, stop=lambda r: True),
        "never": search(rollout=3, stop=lambda r: False),
    }
    table, steps = project.replay(methods, log), log.entropy.str.len().mean()
    assert table.order[["fixed 3", "reversed", "flat"]].tolist() == pytest.approx([1, 0, 0.5], abs=0.01)
    assert table.order["always"] == table.order["fixed 0"] < 1
    assert table.evaluations.tolist() == pytest.approx([1, steps + 1, steps + 1, 1, 1, 2 * steps + 1])


def test_a_sweep_repeats_generate_and_resumes(toy, capsys):
    other = tiny.head(toy.lm)

    methods = {
        **project.fixed(0, 2, iterations=6, value=None),
        "=$mine$": search(value=lambda r: r.scores[:, -1]),
        "s": (ctgen.SMC(), other),
    }
    tables = project.sweep(methods, toy, "out", seeds=[0, 1])
    rows = tables["rows"].query("method == 'fixed 2' and seed == 1")
    made = ctgen.generate(toy.lm, toy.guide, toy.prompts, toy.targets, methods["fixed 2"], max_new_tokens=4)
    assert rows.text.tolist() == [result.text for result in made]
    assert tables["summary"].fixed.tolist() == [True, True, False, False]
    assert tables["summary"].samples.tolist() == [len(toy.prompts)] * 4
    assert tables["rows"].query("method == 's'").groupby("seed").text.sum().nunique() == 2
    same = tables["comparisons"].query("method == '=$mine$' and against == 'fixed 0'")
    assert len(same) == 5 and (same.difference == 0).all()
    assert "'=$mine$" in pd.read_csv("out/summary.csv").method.tolist()
    assert "text" not in pd.read_csv("out/rows.csv") and Path("out/figure.pdf").read_bytes()[:4] == b"%PDF"

    journal = Path("out/journal/0.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[:-2]) + lines[-2][:20])  # as a kill leaves it
    capsys.readouterr()
    again = project.sweep(methods, toy, "out", seeds=[0, 1])
    assert again["rows"].text.equals(tables["rows"].text)
    assert len(journal.read_text().splitlines()) == len(lines) + 2 * len(toy.prompts)  # the student's rule
    kept, repeated = capsys.readouterr().err.splitlines()[:2]
    assert kept.endswith("not run again: fixed 0, fixed 2") and repeated.endswith("may change: =$mine$")


def fitted(model):
    """A method whose value comes from `model`, and a function that fits the model again."""
    scores = np.linspace(0, 1, 50)
    model.fit(scores[:, None], scores)
    method = search(value=lambda r: model.predict(r.scores[:, -1:].cpu().numpy()))
    return method, lambda: model.fit(scores[:, None], 1 - scores)


def with_class(edit):
    class Base:
        def shift(self):
            return 0

    class Rule(Base):
        @staticmethod
        def read(score):
            return score

        @property
        def offset(self):
            return 0

        def __call__(self, rollouts):
            return abs(self.shift() + self.offset - self.read(rollouts.scores[:, -1]))

    return search(value=Rule()), lambda: edit(Rule, Base)


def with_guide(wrap):
    patterns = [re.compile("[a-h]")]

    def matches(texts):
        return [0.999 if patterns[0].fullmatch(text.split()[-1]) else 0.001 for text in texts]

    guide = wrap(ctgen.load_guide(matches, labels=["bad", "good"]))
    return (search(c_puct=0.5), guide), lambda: patterns.insert(0, re.compile("[i-p]"))


def with_weights():
    head = tiny.head(tiny.lm(seed=3))
    return (search(c_puct=0.5), ctgen.Tempered(head, 0.5)), head.weight.data.neg_


EDITS = {
    "tree": lambda: fitted(DecisionTreeRegressor()),
    "forest": lambda: fitted(RandomForestRegressor(2, random_state=0)),
    "static method": lambda: with_class(lambda rule, _: setattr(rule, "read", staticmethod(lambda p: 1 - p))),
    "property": lambda: with_class(lambda rule, _: setattr(rule, "offset", property(lambda self: 1))),
    "base class": lambda: with_class(lambda _, base: setattr(base, "shift", lambda self: 1)),
    "pattern": lambda: with_guide(lambda guide: guide),
    "function in Tempered": lambda: with_guide(lambda guide: ctgen.Tempered(guide, 0.5)),
    "weights in place": with_weights,
}


def texts_of(method, bench, folder):
    return project.sweep({"mine": method}, bench, folder)["rows"].text.tolist()


@pytest.fixture
def no_figure(monkeypatch):
    monkeypatch.setattr(sweeps, "write_tables", lambda *_: None)


@pytest.mark.parametrize("name", EDITS)
def test_after_an_edit_a_sweep_gives_the_new_rules_texts(toy, no_figure, name):
    method, edit = EDITS[name]()
    before = texts_of(method, toy, "out")
    edit()
    assert before != texts_of(method, toy, "out") == texts_of(method, toy, "fresh")


def test_other_words_in_a_product_give_other_texts(toy, no_figure):
    def steered_to(*words):
        return search(c_puct=0.5), ctgen.Product(toy.guide, ctgen.BagOfWords({"topic": words}))

    before = texts_of(steered_to("n", "h"), toy, "out")
    assert before != texts_of(steered_to("o"), toy, "out") == texts_of(steered_to("o"), toy, "fresh")


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.floats(0, 10), st.integers(0, 99))
def test_the_line_is_the_best_mixture_of_two_runs_that_costs_no_more(costs, wanted, seed):
    outcomes = np.random.default_rng(seed).integers(0, 2, (len(costs), 8))
    runs = [pd.DataFrame({"cost": cost, "accuracy": own}) for cost, own in zip(costs, outcomes, strict=True)]
    points, budget = list(zip(costs, outcomes.mean(1), strict=True)), max(wanted, min(costs))
    best = max(
        np.interp(budget, [cheap, dear], [low, high]) if dear > budget else high
        for cheap, low in points
        for dear, high in points
        if cheap <= budget
    )
    found = line.at_cost(runs, "cost", wanted)
    assert found.accuracy.mean() == pytest.approx(best) and found.cost.mean() <= budget + 1e-9


def test_the_line_has_every_search_that_adapts_nothing():
    methods = {
        **project.fixed(0, 10),
        "baseline": project.BASELINE,
        "longer baseline": replace(project.BASELINE, rollout=5),
        "fewer simulations": replace(project.BASELINE, iterations=20),
        "not sharpened": ctgen.PPLMCTS(rollout=3),
    }
    others = {
        "stop": replace(project.BASELINE, stop=lambda rollouts: True),
        "adaptive": ctgen.PPLMCTS(rollout="adaptive"),
        "value": ctgen.PPLMCTS(value=lambda rollouts: rollouts.scores[:, 0]),
        "budget": replace(project.BASELINE, enough=lambda roots: True),
        "another bonus": replace(project.BASELINE, c_puct=1),
        "another method": ctgen.MCTSPlus(),
    }
    assert line.adapting_nothing(methods | others) == list(methods)
    assert project.fixed(2)["fixed 2"] == project.BASELINE


def test_the_prompts_that_would_settle_a_difference_do_settle_it():
    def read(differences):
        ours = pd.DataFrame({"accuracy": differences})
        return contrasts.reading(differences, compare(ours, 0 * ours, ["accuracy"])[0])

    few = np.array([1.0] * 6 + [-1] * 3 + [0] * 91)
    text = read(few)
    needed = int(text.split()[3].replace(",", ""))
    draws = np.random.default_rng(0).choice(few, (400, needed))
    shown = draws.mean(1) > 1.96 * draws.std(1) / needed**0.5
    assert text.startswith("within noise") and 0.7 < shown.mean() < 0.9
    many = np.tile(few, 20)
    assert read(-many) == "lower"
    assert read(np.array([1.0] * 5 + [0] * 95)).startswith("borderline")


def test_the_stored_run_is_that_of_todays_baseline_and_solutions():
    methods = {
        f"{path.parent.name} solution": project.load_method(path) for path in submissions_in(SOLUTIONS)
    }
    rows = project.sweep({"baseline": project.BASELINE, **methods}, project.bench("test", 3), "out")["rows"]
    both = rows.merge(
        course.reproduced("project-test")["rows"], on=["method", "sample", "prompt_hash", "target"]
    )
    assert len(both) == 12 and (both.oracle_probability_x - both.oracle_probability_y).abs().max() < 0.002
