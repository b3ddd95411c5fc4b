"""The one rule for resuming: a run goes on only with the settings and the models that it began with."""

import dataclasses
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ctgen.errors import CtgenError

UNKNOWN = "unknown"


def digest(data: object) -> str:
    """A short hash of plain data, such as a list of prompts."""
    return hashlib.sha256(repr(data).encode()).hexdigest()[:16]


class Fingerprint(str):
    """What `fingerprint` makes of a thing: its hash, or `UNKNOWN`."""

    sampled = ""  # the weaker hash that older runs hold for the same thing

    @property
    def known(self) -> bool:
        return self != UNKNOWN

    def matches(self, stored: object) -> bool:
        """Whether `stored` was made from the same thing. An unknown thing does not even match itself."""
        return self.known and stored in (self, self.sampled)


class Settings(dict[str, Any]):
    """A method's settings. A run that was begun before one of them existed had its value in `defaults`."""

    defaults: dict[str, Any]


def settings_of(method: Any, /, **more: Any) -> Settings:
    """A method as plain values, and `more`. A rule or a class is recorded by its name, or by its fields."""
    fields = dataclasses.fields(method)
    own = {field.name: _plain(getattr(method, field.name)) for field in fields}
    settings = Settings({"method": type(method).__name__, **own, **more})
    settings.defaults = {field.name: _plain(field.default) for field in fields}
    return settings


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", None) or repr(value)


def check_resumable(stored: Mapping[str, Any], wanted: Mapping[str, Any], place: Path, remedy: str) -> None:
    """Refuse the run in `place`, unless its `stored` settings are the `wanted` ones."""
    if changed := _differences(stored, wanted):
        raise CtgenError(f"{place} holds a run with other settings ({', '.join(changed)}); {remedy}")


def _differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A setting that one side lacks has its default there. With no default it is off: None, 0 or empty."""
    stored = {**getattr(wanted, "defaults", {}), **stored}
    changed = []
    for key in {**wanted, **stored}:
        if key in stored and key in wanted:
            same = _agrees(stored[key], wanted[key])
        else:
            same = not stored.get(key) and not wanted.get(key)
        if not same:
            changed.append(key)
    return changed


def _agrees(stored: Any, wanted: Any) -> bool:
    if isinstance(wanted, Fingerprint):
        return wanted.matches(stored)
    if isinstance(stored, dict) and isinstance(wanted, dict):
        return not _differences(stored, wanted)
    if isinstance(stored, list) and isinstance(wanted, list | tuple):
        return len(stored) == len(wanted) and all(map(_agrees, stored, wanted))
    return stored == wanted
