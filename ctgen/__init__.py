"""Controlled text generation. Names load on first use, so `import ctgen` and `ctgen --help` are quick."""

import lazy_loader

from ctgen.methods import METHODS

__version__ = "0.2.0"

_HOMES = {
    "generation": ["generate", "propose"],
    "methods.processor": ["as_logits_processor"],
    "result": ["Result"],
    "errors": ["CtgenError"],
    "tasks.task": ["load_task"],
    "loading": ["load_lm", "load_guide"],
    "models.blackbox": ["BlackBoxLM"],
    "models.toy": ["ToyLM"],
    "guides.exact": ["ExactGuide", "toy_sentiment"],
    "guides.product": ["Product"],
    "guides.tempered": ["Tempered"],
    "guides.words": ["BagOfWords"],
    **{f"methods.{listing.module}": [listing.settings] for listing in METHODS.values()},
    "methods.mcts.variants.plus": ["MCTSPlus", "PlusSearch"],
    "methods.mcts.variants.gedi": ["GeDiMCTS", "GeDiSearch"],
    "methods.mcts.variants.selections": ["Tilted", "Halving", "optimistic_puct"],
    "methods.mcts.reference": ["TextbookMCTS"],
    "methods.mcts.selection": ["Children", "puct"],
    "methods.mcts.rules": ["Rollouts", "Roots", "Threshold"],
    "methods.mcts.node": ["Node"],
    "methods.mcts.search": ["Search"],
    "methods.mcts.rollout": ["Rollout"],
    "plangen.pipeline": ["describe", "PlanGen", "Description"],
    "plangen.reading": ["read_records", "as_record"],
    "plangen.training.recipes": ["train_plangen"],
    "training.recipes": ["train"],
    "training.distillation": ["distill"],
    "evaluation.report": ["evaluate"],
}
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_HOMES)
