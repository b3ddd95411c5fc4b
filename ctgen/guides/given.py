"""From what a user passes as a guide to a `Guide`: a pipeline or a function is wrapped."""

from collections.abc import Callable
from typing import Any

from ctgen.backend import hub
from ctgen.errors import CtgenError
from ctgen.guides.classifier import Classifier
from ctgen.guides.function import FunctionGuide
from ctgen.models.guide import Guide

AnyGuide = Guide | Callable[[list[str]], Any]


def as_guide(given: AnyGuide) -> Guide:
    if isinstance(given, Guide):
        return given
    if hub.is_loaded(given):
        return Classifier(*hub.borrow(given, None, "ForSequenceClassification"))
    if not callable(given):
        raise CtgenError(
            f"guide must be a function or what ctgen.load_guide returns, not {type(given).__name__}"
        )
    return FunctionGuide(given)
