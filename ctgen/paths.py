"""Where ctgen's own files are: those that ship with it, and those it builds for the user."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries `data/` inside the package; a clone has it beside the package.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"
MODELS = DATA / "models"


def user_cache() -> Path:
    return Path(os.environ.get("CTGEN_CACHE_DIR") or Path.home() / ".cache" / "ctgen")
