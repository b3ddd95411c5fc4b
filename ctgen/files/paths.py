"""Where ctgen's own files are: those that ship with it, and those it builds for the user."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries these folders inside the package; a clone has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "data").is_dir() else _PACKAGE.parent
DATA, NOTEBOOKS = _ROOT / "data", _ROOT / "notebooks"
MODELS = DATA / "models"


def user_cache() -> Path:
    return Path(os.environ.get("CTGEN_CACHE_DIR") or Path.home() / ".cache" / "ctgen")


def carried(hub_id: str, root: Path | None = None) -> Path:
    """Where a hub model's plain copy lies: in a folder from `ctgen fetch`, or else in the user's cache."""
    return (root or user_cache() / "hub") / hub_id.replace("/", "--")


def shipped_prompts(*names: str) -> list[str]:
    """The lines of these files in data/prompts."""
    files = [DATA / "prompts" / f"{name}.txt" for name in names]
    return [line for file in files for line in file.read_text(encoding="utf-8").splitlines()]
