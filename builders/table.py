"""Prints Table 1 of docs/results.md, from the stored runs."""

import pandas as pd

from ctgen.course import reproduced


def table() -> str:
    summary = pd.concat(reproduced(f"table-{task}")["summary"] for task in ("amazon", "emotion", "cls"))
    header, rows = ["Method"], {name: [name] for name in summary.name}
    for (task, targets), cells in summary.groupby(["task", "targets"], sort=False):
        header.append(f"{task}, {targets}")
        for cell in cells.itertuples():
            marks = cell.marks.replace("*", "∗")  # Markdown would read the plain star
            rows[cell.name].append(
                f"**{cell.accuracy:.2f}**{marks}/{cell.perplexity:.0f}/{cell.self_bleu:.2f}"
            )
    lines = [header, ["---"] * len(header), *rows.values()]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


if __name__ == "__main__":
    print(table())
