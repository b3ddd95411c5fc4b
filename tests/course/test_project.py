"""A class's submissions to the project."""

import csv
from pathlib import Path

import pytest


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
