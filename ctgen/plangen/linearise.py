"""A record and its plan as one line of text, which is all that the generator reads."""

from ctgen.plangen.delexicalise import ISO_DATE, MONTHS
from ctgen.plangen.records import Plan, Record, Slot, plain, spoken


def facts(slots: list[Slot]) -> str:
    """Ada: born = 1815; city = London. London: country = England."""
    line, subject = "", None
    for slot in slots:
        line += "; " if slot.subject == subject else f". {plain(slot.subject)}: "
        line += f"{spoken(slot.key)} = {plain(slot.value)}"
        subject = slot.subject
    return line.removeprefix(". ") + "."


def linearise(record: Record, plan: Plan | None, style: str = "order") -> str:
    """The paper's style is "suffix": all the data, then the plan's keys.

    With "order", the facts themselves come in the plan's order. That line is shorter, and asks less of a
    small model: it need not look each key up.
    """
    if plan is None:
        return f"any order: {facts(list(record.slots))}"
    if style == "order":
        return f"in order: {facts([record.slots[place] for place in plan])}"
    return f"{facts(list(record.slots))} plan: {'; '.join(map(spoken, record.names(plan)))}"


def with_month_names(line: str) -> str:
    """1815-12-10 becomes December 10, 1815. A small model copies that, where it would mix up the months."""
    return ISO_DATE.sub(lambda date: f"{MONTHS[int(date[2]) - 1].title()} {int(date[3])}, {date[1]}", line)
