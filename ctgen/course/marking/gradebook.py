"""`ctgen grade`: from a class's submissions to a gradebook, a table of details, and feedback."""

import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ctgen.course.exercises import BY_LESSON, EXERCISES
from ctgen.course.marking import hand_ins, notebooks
from ctgen.course.marking.ledger import beside, ledger_for, write_csv
from ctgen.course.marking.roster import Student, as_students, match, read_roster
from ctgen.errors import CtgenError, check_choice, check_count
from ctgen.files.fingerprints import library_source
from ctgen.files.resuming import digest

WORK = re.compile(rf"{notebooks.NOTEBOOK.pattern}|\.zip$", re.IGNORECASE)
COLUMNS = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]  # Canvas needs these, in this order
Marks = dict[str, Any]  # what `notebooks.mark` returns


def students_of(
    source: Path, main: re.Pattern[str], roster: Path | None, outputs: Sequence[Path]
) -> list[Student]:
    """The roster's, or else those who handed something in."""
    if roster and roster.resolve() in [path.resolve() for path in outputs]:
        raise CtgenError(f"{roster} would be replaced; choose another --output")
    if source.resolve() in [path.resolve() for path in outputs]:
        raise CtgenError(f"{source} would be replaced; choose another --output")
    found = hand_ins.collect(source, main, [*outputs, beside(outputs[0], "run")])
    if not any(main.search(path) for each in found for path in each.files):
        raise CtgenError(f"there is nothing to mark in {source}")
    return match(found, read_roster(roster)) if roster else as_students(found)


def grade(
    source: Path,
    output: Path,
    lessons: Sequence[str] = (),
    roster: Path | None = None,
    points: Sequence[str] = (),
    title: str | None = None,
    seed: int | None = None,
    seconds: int = 30,
    overwrite: bool = False,
) -> Iterator[str]:
    """Yields what the instructor should know. The tables are written only when every student is marked."""
    check_count("--timeout", seconds)
    totals, letters = beside(output, "totals.csv"), beside(output, "feedback")
    students = students_of(source, WORK, roster, [output, totals, letters])
    assigned = _assigned(lessons) if lessons else _handed_in(students)
    worth = _worth(assigned, points)
    yield f"Marking lesson(s) {', '.join(assigned)}, for {sum(worth.values())} points."
    settings = {"lessons": assigned, "timeout": seconds, "course": library_source()}
    with ledger_for([output, totals, letters], settings, seed, overwrite) as ledger:
        work = partial(notebooks.mark, lessons=assigned, seed=ledger.settings["seed"], seconds=seconds)
        bar = tqdm(students, desc="marking", unit="student", file=sys.stderr)
        marks = [ledger.mark(student, work) if student.hand_ins else None for student in bar]
        title = title or f"ctgen {' '.join(assigned)} (of {sum(worth.values())})"
        _write_feedback(letters, students, marks, worth)
        write_csv(totals, _details(students, marks, worth))
        write_csv(output, [[*COLUMNS, title], *_gradebook(students, marks, worth)])
    if strangers := [student for student in students if not student.on_roster]:
        yield "These are not in the gradebook, and a student with no files has an empty cell in place of 0:"
        yield from (f"  {student.label}: {student.notes[0]}" for student in strangers)
    yield f"The seed was {ledger.settings['seed']}. {output} is the gradebook."
    yield f"Read the last column of {totals}. Each student's feedback is in {letters}."


def _assigned(typed: Sequence[str]) -> list[str]:
    """Each may be a list or a range, such as "2,3" or "05-07". A number also assigns its second notebook."""
    numbers = set()
    for part in re.split(r"[,;\s]+", " ".join(typed).strip(" ,;").lower()):
        if not (found := re.fullmatch(r"(\d\d?)(?:-(\d\d?)|(b)?(?:_\S+)?)", part)):
            raise CtgenError(f"--lessons takes numbers such as 02,03 or 05-07, and not {part!r}")
        first, last = sorted([int(found[1]), int(found[2] or found[1])])
        numbers |= {f"{number:02}{found[3] or ''}" for number in range(first, last + 1)}
    numbers |= {lesson for lesson in BY_LESSON if lesson[:2] in numbers}
    assigned = sorted(numbers - {"00"}) or ["00"]  # the first lesson has no exercises
    for number in assigned:
        check_choice("lesson", number, BY_LESSON)
    return assigned


def _handed_in(students: Sequence[Student]) -> list[str]:
    """The lessons that anyone has worked on."""
    found: set[str] = set()
    for student in students:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                hand_ins.unpack(student.hand_ins, Path(scratch))
            except CtgenError:
                continue  # the marking will report it
            for code in notebooks.notebooks_in(Path(scratch), []).values():
                found |= {lesson for lesson, names in BY_LESSON.items() if code.written(names)}
    if not found:
        raise CtgenError("no notebook has an answer to an exercise; name the assigned ones with --lessons")
    return sorted(found)


def _worth(lessons: Sequence[str], changes: Sequence[str]) -> dict[str, int]:
    worth = {name: exercise.points for lesson in lessons for name, exercise in BY_LESSON[lesson].items()}
    for change in changes:
        name, _, number = (part.strip() for part in change.partition("="))
        check_choice("exercise", name, worth)
        if not number.isdecimal():
            raise CtgenError(f"--points takes an exercise and a whole number, as in {name}=5")
        worth[name] = int(number)
    return worth


def _earned(marks: Marks | None, worth: Mapping[str, int]) -> dict[str, int]:
    lessons = marks["lessons"].values() if marks else []
    right = {name for lesson in lessons for name, fault in lesson["faults"].items() if not fault}
    return {name: points * (name in right) for name, points in worth.items()}


def _gradebook(
    students: list[Student], marks: list[Marks | None], worth: Mapping[str, int]
) -> Iterator[list[Any]]:
    """A cell stays empty where files may exist that could not be marked."""
    all_matched = all(student.on_roster for student in students)
    for student, own in zip(students, marks, strict=True):
        is_known = own is not None or (all_matched and not student.hand_ins)
        names = [student.name, student.ids.get("Canvas", ""), student.number, student.login, student.section]
        if student.on_roster:
            yield [*names, sum(_earned(own, worth).values()) if is_known else ""]


def _details(
    students: list[Student], marks: list[Marks | None], worth: Mapping[str, int]
) -> Iterator[list[Any]]:
    headings = [f"{EXERCISES[name].lesson} {name} (of {points})" for name, points in worth.items()]
    yield ["student", f"total (of {sum(worth.values())})", *headings, "to look at"]
    for student, own in zip(students, marks, strict=True):
        notes = (
            [*student.notes, *(own["notes"] if own else [])] if student.hand_ins else ["nothing handed in"]
        )
        earned = _earned(own, worth).values()
        yield [student.label, sum(earned), *earned, "; ".join(notes)]


def _write_feedback(
    folder: Path, students: list[Student], marks: list[Marks | None], worth: Mapping[str, int]
) -> None:
    folder.mkdir(exist_ok=True)
    taken = set()
    for student, own in zip(students, marks, strict=True):
        earned = _earned(own, worth)
        lines = [f"{student.name}: {sum(earned.values())} of {sum(worth.values())} points"]
        for number in dict.fromkeys(EXERCISES[name].lesson for name in worth):
            lesson = own["lessons"].get(number) if own else None
            lines += ["", f"Lesson {number}: {lesson['notebook'] if lesson else 'no notebook was found'}"]
            for name, fault in lesson["faults"].items() if lesson else ():
                lines.append(
                    f"{'✗' if fault else '✓'} {name}, {earned[name]} of {worth[name]}. {fault}".strip()
                )
        name = re.sub(r"[^\w@ ,.-]", "_", student.label)[:80].strip(" .")
        name += f" {digest(student.label)[:6]}" if name.casefold() in taken else ""
        taken.add(name.casefold())
        (folder / f"{name}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace")
