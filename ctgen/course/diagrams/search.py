"""Lessons 07 to 10, on the tree search."""

from collections.abc import Sequence
from itertools import pairwise

from matplotlib.axes import Axes

from ctgen.course.diagrams.shapes import BLUE, GREEN, GREY, ORANGE, box, cells, chain, link, note
from ctgen.experiments.style import COLOURS


def mcts(ax: Axes) -> None:
    """A simulation selects a path, adds a node, rolls out and scores, and backs the score up the path."""
    titles = ("1. Select", "2. Expand", "3. Roll out, and score", "4. Back up")
    captions = (
        "follow the best\nPUCT score",
        "list the children,\nand visit a new one",
        "",
        "add the score to\nthe whole path",
    )
    for phase, (title, caption) in enumerate(zip(titles, captions, strict=True)):
        x, on_path, is_done = 11 + 25.5 * phase, BLUE if phase in (0, 3) else GREY, phase == 3
        note(ax, (x, 36), title, weight="bold")
        note(ax, (x, 2), caption)
        fine = "fine\nn 2, Q .33" if is_done else "fine\nn 1, Q .60"
        path = [box(ax, (x, 31), "was", on_path), box(ax, (x + 6, 22.5), fine, on_path)]
        link(ax, path[0], box(ax, (x - 6, 22.5), "dull\nn 1, Q .05"), "#aaaaaa", arrowstyle="-")
        if phase > 0:
            link(ax, path[1], box(ax, (x - 6, 12), "yet\nn 0"), "#aaaaaa", arrowstyle="-")
            but = "but\nn 1, Q .05" if is_done else "but\nn 0"
            path.append(box(ax, (x + 6, 12), but, GREY if phase == 2 else BLUE))
        for step, (upper, lower) in enumerate(pairwise(path)):
            if phase in (step, 3):
                link(ax, upper, lower, COLOURS["blue"], arrowstyle="<|-" if is_done else "-|>", lw=2.4)
            else:
                link(ax, upper, lower, "#aaaaaa", arrowstyle="-")
        if phase == 2:
            link(ax, path[-1], box(ax, (x, 2), "... but dull\nguide: 0.05", ORANGE), COLOURS["blue"], ls="--")


def _small_tree(ax: Axes, labels: Sequence[str], fills: Sequence[str]) -> None:
    places = ((17, 31), (8, 19), (26, 19), (26, 7))
    nodes = [box(ax, *each) for each in zip(places, labels, fills, strict=True)]
    for parent, child in ((0, 1), (0, 2), (2, 3)):
        link(ax, nodes[parent], nodes[child])


def arrays(ax: Axes) -> None:
    """A tree of four nodes is stored as tables, with a column for each node."""
    fills = (GREY, ORANGE, BLUE, GREEN)
    _small_tree(ax, ("0: was", "1: dull", "2: fine", "3: but"), fills)
    rows: dict[str, Sequence[object]] = {
        "node": (0, 1, 2, 3, "last"),
        "parent": (-1, 0, 0, 2, -1),
        "visits": (4, 1, 2, 1, 0),
        "child": ("1, 2", "-1, -1", "3, -1", "-1, -1", "-1, -1"),
    }
    for y, (name, values) in zip((31, 24, 17, 10), rows.items(), strict=True):
        cells(ax, (52, y), name, values, (*fills, "white"), (9.4, 7))
    note(ax, (72, 2), "one prompt's row of each table; the last column stays empty")


def simulation(ax: Axes) -> None:
    """The walk goes from column 0 to column 2. Its best child has no column yet, and gets column 4."""
    before: dict[str, Sequence[object]] = {
        "node": ("0: was", "1: dull", "2: fine", "3: but", 4),
        "child": ("1, 2", "-1, -1", "3, -1", "-1, -1", ""),
        "best": (1, 0, 1, 0, ""),
        "step": (2, -1, -1, -1, ""),
    }
    after: dict[str, Sequence[object]] = {
        "child": ("1, 2", "-1, -1", "3, 4", "-1, -1", "-1, -1"),
        "parent": (-1, 0, 0, 2, 2),
        "visits": ("4 + 1", 1, "2 + 1", 1, "0 + 1"),
    }
    remarks = (
        "",
        "the columns of each node's two children",
        "1. which of the two has the best PUCT score",
        "    its column: the walk is 0 → 2, and stops",
        "2. child number 1 of node 2 gets column 4",
        "    and its parent is node 2",
        "3. the path is 4, 2 and 0",
    )
    marked = {"step": (0, 2), "best": (0, 2), "parent": (4,), "visits": (0, 2, 4)}
    for i, ((name, values), remark) in enumerate(
        zip([*before.items(), *after.items()], remarks, strict=True)
    ):
        y, changed = 35 - 5 * i - 2 * (i > 3), (2,) if i == 4 else marked.get(name, ())
        fills = [(GREEN if i > 3 else BLUE) if column in changed else "white" for column in range(5)]
        cells(ax, (8, y), name, values, fills, (9.4, 5))
        note(ax, (57, y), remark, ha="left")


def slots(ax: Axes) -> None:
    """Each node lists its parent's cache slots and one of its own, so it computes only one token."""
    lists = ("the film was\n0 1 2", "dull\n0 1 2 41", "fine\n0 1 2 42", "but\n0 1 2 42 43")
    _small_tree(ax, lists, (GREY, ORANGE, BLUE, GREEN))
    note(ax, (70, 33), "one pool of keys and values", weight="bold")
    pool = {0: "the", 1: "film", 2: "was", 41: "dull", 42: "fine", 43: "but"}
    reader = box(ax, (70, 5), 'the node "but" reads five slots, and computes one', GREEN)
    fills = {41: ORANGE, 42: BLUE, 43: GREEN}
    for i, (slot, word) in enumerate(pool.items()):
        stored = box(ax, (45 + 10 * i, 24), f"{slot}\n{word}", fills.get(slot, GREY))
        if slot != 41:
            link(ax, stored, reader)


def lookahead(ax: Axes) -> None:
    """Two words have the same score now. A roll-out shows that only one leads to a complaint."""
    # The scores are made up.
    note(ax, (34, 35), "the score now", weight="bold")
    note(ax, (78, 35), "the score after a roll-out", weight="bold")
    root = box(ax, (9, 17), "this blender", GREY)
    for y, word, rollout, fill in (
        (25, "is", "great.\n0.02", GREY),
        (8, "did", "not last a week.\n0.97", GREEN),
    ):
        node, rolled = box(ax, (34, y), f"{word}\n0.50", BLUE), box(ax, (78, y), f"... {rollout}", fill)
        link(ax, root, node)
        link(ax, node, rolled, COLOURS["blue"], ls="--")
    note(ax, (54, 16.5), "the LM writes on", color=COLOURS["blue"])
    note(ax, (9, 4), "target: negative", style="italic")


def hooks(ax: Axes) -> None:
    """A rule can stop a roll-out, set a node's value or end the simulations, and any step can be changed."""
    steps = [(8, "select", GREY), (27, "roll out", GREY), (46, "score", GREY), (65, "back up", GREY)]
    select, *asked = chain(ax, 18, [*steps, (89, "write\na token", GREY)])
    link(ax, asked[2], select, connectionstyle="arc3,rad=-0.35")
    note(ax, (36, 3), "the next simulation")
    questions = {
        22: "stop:\nend it now?",
        44: "value:\nwhat is it worth?",
        65: "search:\nyour own step",
        89: "enough:\nchoose now?",
    }
    for (x, question), step in zip(questions.items(), asked, strict=True):
        link(ax, box(ax, (x, 32), question, ORANGE), step, COLOURS["red"])
