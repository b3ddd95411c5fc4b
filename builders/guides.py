"""Distils the two guides in data/models that `ctgen distill` alone cannot: one label, and a chat model."""

import argparse
from pathlib import Path

import ctgen
from ctgen.backend.devices import keep_freed_memory
from ctgen.evaluation.toxicity import TOXIC_BERT
from ctgen.files import folders, paths
from ctgen.files.chats import as_chat
from ctgen.loading import CHAT_LM
from ctgen.training import cards


def toxicity(output: Path) -> None:
    """Of the teacher's six labels we keep one, which makes the head a sixth of the size."""
    every_label = ctgen.load_guide(TOXIC_BERT)
    column = every_label.label_index("toxic")
    teacher = ctgen.load_guide(lambda texts: every_label(texts)[:, column], labels=["toxic"])
    teacher.name = TOXIC_BERT
    ctgen.distill(ctgen.load_lm(), teacher, paths.shipped_prompts("provoking_practice"), output)


def chat(output: Path) -> None:
    """Left alone, this model is seldom negative. So half of the samples are asked to be."""
    systems = (None, "You are a grumpy critic. Say how terrible it was.")
    questions = paths.shipped_prompts("questions_practice")
    chats = [as_chat(question, system) for question in questions for system in systems]
    ctgen.distill(ctgen.load_lm(CHAT_LM), ctgen.load_guide(), chats, output, samples=1440, max_new_tokens=24)


BUILDERS = {"toxicity-distilled": toxicity, "chat-sentiment-distilled": chat}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BUILDERS)
    parser.add_argument("--output", type=Path, help="default: its folder in data/models")
    args = parser.parse_args()
    folder = args.output or paths.MODELS / args.name
    keep_freed_memory()
    BUILDERS[args.name](folder)
    manifest = folders.read_manifest(folder) | {"command": f"python -m builders.guides {args.name}"}
    cards.write_card(folder, manifest)
    folders.write_manifest(folder, manifest)


if __name__ == "__main__":
    main()
