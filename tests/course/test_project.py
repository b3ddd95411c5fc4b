"""The project's harness: practice, live runs, and a folder of rules."""

import csv
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import torch

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.course.project.practice import stopping_steps


def test_practice_tells_never_random_and_the_thresholds_apart():
    table = project.practice(
        {
            "never": project.never,
            "random": project.AtRandom(),
            "rule": ctgen.Threshold(),
            "always": lambda r: True,
        }
    )
    assert table.error["never"] == 0 and table.tokens["always"] == 0 and table.evals["always"] == 1
    assert 0 < table.error_low["rule"] < table.error_high["rule"] < table.error_low["random"]
    assert table.tokens["rule"] < table.tokens["never"] == project.rollouts()["length"].double().mean()


def test_the_stored_live_runs_tell_them_apart_and_show_that_rollouts_help():
    tests = (
        course.reproduced("frontier")["comparisons"]
        .set_index(["setting", "against_setting", "metric"])
        .sort_index()
    )
    assert tests.low["adaptive, never", "adaptive", "model_evals"] > 0
    assert tests.high["adaptive, random", "adaptive", "oracle_probability"] < 0
    assert tests.low["10", "0", "accuracy"] > 0


def test_practice_shows_a_rule_what_the_search_shows_it():
    def shapes_in(run):
        seen = set()

        def spy(r):
            counts = (r.remaining, r.depth, r.visits, r.budget)
            seen.add(
                (r.steps, r.scores.shape[1], *((x.dtype, x.shape == r.scores.shape[:1]) for x in counts))
            )
            r.scores.zero_()  # a careless rule must harm nothing
            return False

        run(spy)
        return seen

    assert shapes_in(project.practice) == shapes_in(lambda rule: project.live(rule, 1))
    assert project.rollouts()["scores"].mean() > 0.3


def test_a_live_run_of_the_shipped_rule_repeats_the_stored_one():
    rows = project.live(ctgen.Threshold(), 3)
    assert project.compare(rows).difference.abs().max() < 0.002
    assert project.compare(rows.iloc[1:]).difference.abs().max() < 0.002
    project.plot({"$mine$": rows})
    plt.gcf().canvas.draw()
    plt.close()
    with pytest.raises(ctgen.CtgenError, match="adaptive, never"):
        project.compare(rows, "nothing")


def stored_run(setting):
    rows = course.reproduced("frontier")["rows"]
    return rows[rows.setting == setting]


def test_compare_pairs_rows_by_their_prompts_and_not_by_their_places():
    rows = stored_run("adaptive")
    for part in (rows.iloc[50:], rows.sample(40, random_state=0)):
        table = project.compare(part)
        assert (table[["difference", "low", "high"]] == 0).all(axis=None)
        assert table.theirs["model_evals"] == part.model_evals.mean()
    shorter = stored_run("3").iloc[100:200]
    expected = rows.model_evals.iloc[100:200].mean() - shorter.model_evals.mean()
    assert project.compare(rows, shorter[::-1]).difference["model_evals"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda rows: rows.assign(prompt_hash="other"), "share no prompt"),
        (lambda rows: rows.assign(target=rows.target.to_numpy()[::-1]), "share no prompt"),
        (lambda rows: rows.assign(sample=rows["sample"] + 2), "share no prompt"),
        (lambda rows: rows[:0], "share no prompt"),
        (lambda rows: pd.concat([rows, stored_run("3")]), "twice"),
        (lambda rows: rows.drop(columns="prompt_hash"), "without their columns prompt_hash"),
    ],
)
def test_compare_refuses_rows_that_cannot_be_paired(change, message):
    rows = stored_run("adaptive")
    for pair in [(change(rows), rows), (rows, change(rows))]:
        with pytest.raises(ctgen.CtgenError, match=message):
            project.compare(*pair)


def test_a_saved_rule_works_alone_or_is_refused():
    def mine(rollouts):
        return rollouts.scores[:, -1] > torch.tensor(0.7)

    def needy(rollouts):
        return mine(rollouts)

    saved, stored = project.load_rule(project.save_rule(mine, "ada.py")), project.rollouts()
    assert torch.equal(stopping_steps(saved, stored), stopping_steps(mine, stored))
    with pytest.raises(ctgen.CtgenError, match="exists"):
        project.save_rule(mine, "ada.py")
    project.save_rule(needy, "ada.py", overwrite=True)
    assert torch.equal(stopping_steps(project.load_rule("ada.py"), stored), stopping_steps(mine, stored))
    with pytest.raises(NameError):
        project.save_rule(lambda rollouts: missing, "ada.py", overwrite=True)  # noqa: F821
    assert "0.7" in Path("ada.py").read_text()


@pytest.mark.slow
def test_a_folder_of_rules_gets_a_row_each(command):
    Path("rules").mkdir()
    assert "no .py files" in command("rules", "rules")[2]
    Path("rules/=always.py").write_text("def stop(rollouts):\n    print('noise')\n    return True\n")
    Path("rules/cy").mkdir()
    Path("rules/cy/helper.py").write_text(
        "def few(roots):\n    return roots.simulations >= int(open('n.txt').read())\n"
    )
    Path("rules/cy/n.txt").write_text("2")
    Path("rules/cy/rule.py").write_text("import ctgen, helper\nmethod = ctgen.PPLMCTS(enough=helper.few)\n")
    Path("rules/broken.py").write_text("def stop(rollouts):\n    return rollouts.score\n")
    Path("mine.csv").write_text("prompt,target\nThe kettle is,happy\n")
    assert "unknown target" in command("rules", "rules", "--prompts", "mine.csv")[2]
    Path("mine.csv").write_text("prompt,target\nThe kettle is,negative\nMy lamp,\n")

    assert command("rules", "rules", "--prompts", "mine.csv", "--seed", 4)[0] == 0
    with open("rules.csv", encoding="utf-8-sig", newline="") as file:
        baseline, always, broken, cy = csv.DictReader(file)
    assert (baseline["samples"], float(baseline["model_evals_gain"])) == ("2", 0)
    assert always["rule"] == "'=always.py" and float(always["model_evals_gain"]) < 0
    assert (cy["rule"], cy["status"]) == ("cy", "ran") and float(cy["model_evals"]) < float(
        always["model_evals"]
    )
    assert broken["status"].startswith("failed: AttributeError")
    assert "--overwrite" in command("rules", "rules")[2]
    assert "timed out" in command("rules", "rules", "--timeout", 1, "--output", "x.csv")[2]
