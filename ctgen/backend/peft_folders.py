"""A LoRA folder, as peft saves one: a few small matrices, and the name of the model that they change."""

import json
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ctgen.errors import CtgenError, first_line

OUTPUT_LAYER = re.compile(r"\.(score|classifier|classifier\.out_proj|logits_proj)\.weight$")


def base_of(source: str) -> str | None:
    """The model that the LoRA folder `source` changes, or None if it is no such folder."""
    if not (path := Path(source, "adapter_config.json")).is_file():
        return None
    try:
        settings = json.loads(path.read_text(encoding="utf-8"))
        base, kind = settings["base_model_name_or_path"], settings["peft_type"]
    except (ValueError, KeyError, TypeError) as error:
        raise CtgenError(f"cannot read {path}: {first_line(error)}") from error
    if kind != "LORA" or not base:
        raise CtgenError(f"{path} must describe a LoRA adapter and name its base model")
    return base


def shapes_in(folder: str) -> dict[str, list[int]]:
    """The shape of each saved weight, by its name in the base model."""
    try:
        with safe_open(Path(folder, "adapter_model.safetensors"), "pt") as file:
            names = file.keys()
            return {
                name.removeprefix("base_model.model."): file.get_slice(name).get_shape() for name in names
            }
    except (OSError, SafetensorError) as error:
        raise CtgenError(
            f"cannot read adapter_model.safetensors in '{folder}': {first_line(error)}"
        ) from error


def outputs_of(shapes: dict[str, list[int]]) -> int | None:
    """The number of labels, if the folder has a classifier's output layer. Its settings do not say."""
    return next((shape[0] for name, shape in shapes.items() if OUTPUT_LAYER.search(f".{name}")), None)
