"""Makes guides_and_projects.zip: distilled guides, a sweep and two submissions of commit 68e0cac.

Run it from that commit's tree:

PYTHONPATH=. python PATH/TO/guides_and_projects.py PATH/TO/guides_and_projects

The guides and the sweep use tiny random models, which lie where `ctgen fetch` would put them. The only
changes to that commit's code are a short fit with a checkpoint after every step, and an LM that keeps its id
in place of its path. The sweep's figures are left out.
"""

import json
import os
import runpy
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import ctgen
from ctgen import course
from ctgen.course import project
from ctgen.training import loop, values
from tests import tiny

TEXTS = ["a b c d e f", "p o n m", "a p b o"]
# What a student might have had in a notebook. Ada's `rule.pt` holds only weights and objects of ctgen's.
NOTEBOOK = """
import torch

import ctgen
import tools
from ctgen.course import project

table, sharpened = torch.linspace(-1, 1, 64), project.BASELINE.value


def by_last_token(rollouts: ctgen.Rollouts):
    last = rollouts.tokens.gather(1, rollouts.length[:, None] - 1)[:, 0]
    return tools.squash(sharpened(rollouts) + table.to(last.device)[last % 64])


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.tensor(-2.0))

    def forward(self, rollouts):
        return (self.slope * rollouts.scores[:, -1]).sigmoid()


small = {"iterations": 8, "rollout": 2}
methods = {
    "ada": ctgen.PPLMCTS(value=by_last_token, stop=ctgen.Threshold(0.3, 0.7), select=ctgen.Tilted(), **small),
    "bo": ctgen.PPLMCTS(value=Net(), enough=lambda roots: roots.simulations > 4, **small),
}
for name, method in methods.items():
    project.save_rule(method, f"class/{name}")
"""


def models():
    lm = ctgen.load_lm("tiny/gpt2", device="cpu")
    lm.source = lm.name = "tiny/gpt2"
    return lm, ctgen.load_guide("tiny/bert", device="cpu")


def distill(output, teacher=None):
    lm, classifier = models()
    with mock.patch.object(values, "LEAST_SEEN", 0):
        return ctgen.distill(lm, teacher or classifier, tiny.PROMPTS, output, samples=160, max_new_tokens=5)


def sweep(output):
    lm, classifier = models()
    bench = project.Bench(lm, classifier, tiny.head(lm), tiny.PROMPTS, tokens=4)
    mine = ctgen.PPLMCTS(iterations=6, value=lambda rollouts: rollouts.scores[:, -1] ** 2)
    return project.sweep({**project.fixed(0, 2, iterations=6, value=None), "mine": mine}, bench, output)


def tokens_of(method):
    bench, prompts = project.bench("practice", 3), course.openings()[:3]
    results = ctgen.generate(bench.lm, bench.guide, prompts, bench.targets, method, max_new_tokens=5)
    return tiny.tokens(results)


def every_kind():
    """A model of each kind that has a fingerprint."""
    from ctgen.guides.conditional import ClassConditionalLM

    (lm, classifier), task = models(), ctgen.load_task("amazon", device="cpu")
    return {
        "lm": lm,
        "classifier": classifier,
        "head": tiny.head(lm),
        "head with a table": task.guide("guide"),
        "n-grams": task.guide("oracle"),
        "cc-lm": ClassConditionalLM(lm, ["bad", "good"]),
        "distilled": ctgen.load_guide("distilled", device="cpu"),
        "words": ctgen.BagOfWords({"good": ["a"]}),
        "product": ctgen.Product(ctgen.Tempered(classifier, 1 / 3), tiny.head(lm)),
    }


def killed(output, owner, name, calls, teacher=None):
    """Distills until the function `name` of `owner` is called for the time number `calls`."""
    original, made = getattr(owner, name), []

    def dying(*arguments):
        made.append(1)
        if len(made) == calls:
            raise KeyboardInterrupt
        return original(*arguments)

    with mock.patch.object(owner, name, dying), suppress(KeyboardInterrupt):
        distill(output, teacher)


def write_folders():
    for name, holder in (("gpt2", tiny.lm()), ("bert", tiny.classifier())):
        holder.model.save_pretrained(f"cache/hub/tiny--{name}")
        holder.tokenizer.save_pretrained(f"cache/hub/tiny--{name}")
    loop.CHECKPOINT_SECONDS = -1
    scores = {
        "classifier": distill("distilled")(TEXTS).tolist(),
        "function": distill("from-function", tiny.hashed)(TEXTS).tolist(),
    }
    killed("killed-sampling", ctgen.Sample, "decode", 2)
    killed("killed-fitting", loop, "_save", 4)
    killed("killed-function", ctgen.Sample, "decode", 2, tiny.hashed)

    sweep("sweep")
    for figure in Path("sweep").glob("figure.*"):
        figure.unlink()

    Path("tools.py").write_text("def squash(x):\n    return x.sigmoid()\n")
    Path("notebook.py").write_text(NOTEBOOK)
    sys.path.insert(0, os.getcwd())
    sys.dont_write_bytecode = True
    methods = runpy.run_path("notebook.py", run_name="__main__")["methods"]
    Path("tools.py").unlink()
    Path("notebook.py").unlink()
    return {
        "scores": scores,
        "tokens": {name: tokens_of(method) for name, method in methods.items()},
        "fingerprints": {kind: model.fingerprint for kind, model in every_kind().items()},
        "python": sys.version_info[:2],
    }


if __name__ == "__main__":
    archive = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as root:
        os.chdir(root)
        os.environ["CTGEN_CACHE_DIR"] = "cache"
        Path("expected.json").write_text(json.dumps(write_folders()))
        shutil.make_archive(archive, "zip")
