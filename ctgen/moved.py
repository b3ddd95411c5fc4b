"""Where the names of released versions are now, so that programs and lessons written then still import them.

Importing a module of `HOMES` gives one that looks for its missing names in their new modules.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

_GUIDES = ("classifier", "head", "words", "function", "product", "tempered", "evidence", "ngrams")
_EXERCISES = "decoding bayes reranking measuring gedi pplm mcts batched rollouts stopping beyond plangen"

# A released module, and the modules that hold its names today. All are under `ctgen`.
HOMES = {
    **{f"models.{name}": [f"guides.{name}"] for name in _GUIDES},
    **{f"models.{name}": [f"backend.{name}"] for name in ("cache", "gpt2", "kernels", "hub", "devices")},
    "models.cclm": ["guides.conditional"],
    "models.folders": ["files.folders"],
    "models.load": ["loading"],
    "models.toy": ["guides.exact"],
    "methods.mcts.search": ["methods.mcts.method"],
    "methods.mcts.textbook": ["methods.mcts.reference"],
    "methods.mcts.tree": ["methods.mcts.choice", "methods.mcts.simulation", "methods.mcts.node"],
    "methods.mcts.trails": ["methods.mcts.shortcuts.trails"],
    "methods.mcts.plus": ["methods.mcts.variants.plus"],
    "methods.mcts.gedi": ["methods.mcts.variants.gedi_inside"],
    "methods.mcts.rules": ["methods.mcts.variants.rules"],
    "plangen.presets": ["plangen.sizes"],
    "plangen.recipes": ["plangen.stages"],
    "plangen.sources": ["plangen.corpora"],
    "experiments.figures": ["experiments.curves"],
    "experiments.plan": ["experiments.plan"],
    "experiments.report": ["experiments.summaries"],
    "training.job": ["training.job", "catalogue"],
    "experiments.reproduce": ["experiments.runner"],
    "experiments.runner": ["experiments.plan", "backend.machine"],
    "training.recipes": ["training.driver"],
    "files.tables": ["files.text"],
    "course.checking": ["course.exercises.exercise"],
    "course.project.contest": ["course.project.submissions"],
    "course.tables": ["course.display"],
    **{
        f"course.exercises.{name}": [f"course.exercises.lesson{number:02}"]
        for number, name in enumerate(_EXERCISES.split(), 1)
    },
}
RENAMED = {
    "experiments.figures.alpha_curve": "alpha",
    "experiments.plan.Plan": "Experiment",
    "plangen.presets.Preset": "Sizes",
    "plangen.sources.Source": "RecordSource",
    "training.job.Job": "Training",
}


class _Loader(SourceFileLoader):
    """Loads a module of `HOMES` from its file if it still has one, and adds the search for missing names."""

    def exec_module(self, module: ModuleType) -> None:
        if self.path:
            super().exec_module(module)
        old = self.name.removeprefix("ctgen.")

        def forward(name: str) -> Any:
            homes = (vars(import_module(f"ctgen.{home}")) for home in HOMES[old])
            if name == "__all__" and not self.path:  # for `import *`
                return [key for names in homes for key in names if not key.startswith("_")]
            wanted = RENAMED.get(f"{old}.{name}", name)
            for names in () if name.startswith("__") else homes:
                if wanted in names:
                    return names[wanted]
            raise AttributeError(f"module '{self.name}' has no attribute '{name}'")

        vars(module)["__getattr__"] = forward


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("ctgen.") or name.removeprefix("ctgen.") not in HOMES:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
