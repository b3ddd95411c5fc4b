"""Controlled text generation. Names load on first use, so `import ctgen` and `ctgen --help` are quick."""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "generation": ["generate", "propose", "Result"],
    "errors": ["CtgenError"],
    "tasks": ["load_task"],
    "models.load": ["load_lm", "load_guide"],
    "models.blackbox": ["BlackBoxLM"],
    "models.toy": ["ToyLM", "ExactGuide", "toy_sentiment"],
    "models.product": ["Product"],
    "models.words": ["BagOfWords"],
    "methods.sample": ["Sample"],
    "methods.rerank": ["Rerank"],
    "methods.cclm": ["CCLM"],
    "methods.gedi": ["GeDi"],
    "methods.fudge": ["FUDGE"],
    "methods.pplm": ["PPLM"],
    "methods.mcts.search": ["PPLMCTS"],
    "methods.mcts.textbook": ["TextbookMCTS"],
    "methods.mcts.selection": ["Children", "puct"],
    "methods.mcts.stopping": ["Rollouts"],
    "methods.mcts.node": ["Node"],
    "training.recipes": ["train"],
    "evaluation.report": ["evaluate"],
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'ctgen' has no attribute '{name}'")
    return getattr(importlib.import_module(f"ctgen.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
