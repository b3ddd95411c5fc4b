"""Writes the files of data/prompts that are neutral prompts, each continued a little by a task's LM."""

import ctgen
from ctgen.course.project.openings import ENGLISH, FRENCH, draw_openings
from ctgen.files import paths

# Each file's task, the file of its beginnings, and its size.
FILES = {
    "openings": ("amazon", "neutral", 900),
    "openings_cls": ("cls", "neutral_cls", 900),
    "project_tuning": ("amazon", "neutral_validation", 300),
    "project_test": ("amazon", "neutral_more", 900),
}


def main() -> None:
    for name, (task, beginnings, count) in FILES.items():
        lm, letters = ctgen.load_task(task).lm(), FRENCH if task == "cls" else ENGLISH
        prompts = draw_openings(lm, paths.shipped_prompts(beginnings), count, letters=letters)
        (paths.DATA / "prompts" / f"{name}.txt").write_text("\n".join(prompts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
