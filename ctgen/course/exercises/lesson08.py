"""Lesson 08."""

import copy
from types import SimpleNamespace

import torch

from ctgen.course import mocks
from ctgen.course.attempts import Case
from ctgen.course.exercises.exercise import exercise
from ctgen.course.exercises.solutions import solved
from ctgen.course.exercises.trees import parting_of_tables
from ctgen.course.mocks import Draw


@exercise(
    (".clamp(min=1)", "", "An unvisited child gave 0 / 0. Its value is 0."),
    ("sum(-1, keepdim=True)", "sum()", "N is summed over the whole batch. Sum over the last axis only."),
    (
        "total = 1 + ",
        "total = ",
        "N is 1 + the children's visits. Without the 1, a new node ignores its priors.",
    ),
    ("visits.clamp(min=1)", "(1 + visits)", "The value is s / n. Only the bonus is divided by 1 + n."),
)
def puct_scores(draw: Draw) -> list[Case]:
    visits = torch.tensor([[[3.0, 1, 0], [0, 0, 0]], [[1, 5, 2], [2, 0, 0]]])
    return [(visits * draw.noise(2, 2, 3).sigmoid(), visits, draw.noise(2, 2, 3).softmax(2), 2.0)]


@exercise(
    (".any()", ".all()", "You stopped when the first row did. Go on while any row can."),
    ("node = root", "node = 0 * root", "You started at node 0. Start at each row's root."),
    ("while (", "if (", "You took one step. Go on while any row can."),
)
def descend(draw: Draw) -> list[Case]:
    small = torch.tensor([[1, 3, -1, 4, -1], [2, -1, -1, -1, 1], [-1, 2, 3, -1, -1]]), torch.tensor([0, 0, 1])
    step = torch.arange(9) + 1 + draw.whole(3, 4, 9)
    return [small, (step.where(step < 9, -1), draw.whole(4, 4))]


@exercise(
    ("return marked", "return marked.scatter(1, leaf[:, None], False)", "The leaf is on the path too."),
    (
        "row, node = row[node >= 0], node[node >= 0]",
        "row = row if (node >= 0).any() else []",
        "A row that had passed its root marked node -1, the last one. Drop finished rows.",
    ),
    ("node >= 0", "node > 0", "Column 0 is a node too. Only -1 means that there is no parent."),
)
def on_path(draw: Draw) -> list[Case]:
    small = torch.tensor([[-1, 0, 1, 0, 2, -1], [-1, 0, 0, 2, -1, -1]])
    parent = (torch.arange(9) - 1 - draw.whole(3, 4, 9)).clamp(min=-1).index_fill(1, torch.tensor(8), -1)
    return [(small, torch.tensor([4, 1])), (small, torch.tensor([3, 3])), (parent, 4 + draw.whole(4, 4))]


@exercise(
    ("is_end(new)", "new < 0", "A row stops once it has written the end token."),
    ("while (", "if (", "Each row wrote one token at most. Go on while any row has room."),
    (".any()", ".all()", "You stopped when the first row did. Go on while any row has room."),
)
def roll_out_all(draw: Draw) -> list[Case]:
    tokens, lengths = (
        torch.tensor([[1, 2, 0, 0, 0], [5, 0, 0, 0, 0], [3, 3, 3, 0, 0]]),
        torch.tensor([2, 1, 3]),
    )
    texts = [(tokens, lengths, torch.tensor(room)) for room in ([3, 3, 0], [1, 4, 2])]
    texts.append((draw.whole(7, 4, 7), 1 + draw.whole(3, 4), draw.whole(5, 4)))
    return [(*each, mocks.next_tokens, mocks.is_end) for each in texts]


def _trees(draw: Draw, columns: int, c_puct: float) -> SimpleNamespace:
    """Four trees with only a root. The last three tables are for `mocks.grow`."""
    whole, real = torch.zeros(4, columns, dtype=torch.long), torch.zeros(4, columns, dtype=torch.float64)
    return SimpleNamespace(
        root=whole[:, 0].clone(),
        child=torch.full((4, columns, 2), -1),
        parent=whole - 1,
        visits=real.index_fill(1, torch.tensor(0), 1),
        value_sum=real.clone(),
        score=real.clone(),
        ends=whole > 0,
        child_token=draw.whole(3, 4, columns, 2) + torch.tensor([4, 1]),
        prior=(draw.noise(4, columns, 2).double() / 2).softmax(2).sort(descending=True).values,
        c_puct=c_puct,
        grow=mocks.grow,
        phase=draw.random(),
        lengths=whole.clone(),
        token=whole.clone(),
        grown_from=whole - 1,
    )


@exercise(
    ("    rows =", "    active = active | True\n    rows =", "A row that is not active must not change."),
    (" & ~tree.ends[rows, last]", "", "A node that ends its text gets no child. Back up its own score."),
    ("0], tree.root)", "0], 0 * tree.root)", "You went down from column 0. Start at each row's root."),
    ("tree.c_puct", "3.0", "Use `tree.c_puct`."),
    in_place=True,
    locate=parting_of_tables,
)
def simulate(draw: Draw) -> list[Case]:
    """The states of a search, one after another. Part of the way through, the roots move down."""
    reference, cases = solved("08", "simulate", "most_visited"), []
    for c_puct in (0.3, 12.0):
        tree = _trees(draw, 9, c_puct)
        for new in range(1, 8):
            if new == 5:
                tree.root = reference["most_visited"](tree)
                tree.parent[range(4), tree.root] = -1
            active = torch.tensor([new < 5, new != 3, True, True])
            cases.append((copy.deepcopy(tree), active, new))
            reference["simulate"](tree, active, new)
    return cases


@exercise(
    (
        "tree.parent[rows, tree.root] = -1",
        "pass",
        "A new root must have no parent, or scores are backed up above it.",
    ),
    ("if not keep", "if False", "Without `keep`, each search starts from a bare root."),
    ("if not keep", "if True", "With `keep`, the subtree of the new root stays as it is."),
    ("writing & goes_on", "goes_on", "A row that has finished its text is not active."),
    in_place=True,
    locate=parting_of_tables,
)
def write_all(draw: Draw) -> list[Case]:
    return [(_trees(draw, 26, 2.0), mocks.goes_on, keep) for keep in (False, True)]


@exercise(
    (".masked_fill(is_padding, -torch.inf)", "", "The places past a row's length must get a weight of 0."),
    ("-torch.inf", "0", "A score of 0 still gets a weight. Mask with -inf, before the softmax."),
    (">= lengths", "> lengths", "One place too many counts. A row of length 3 has the places 0, 1 and 2."),
    (" / query.shape[1] ** 0.5", "", "Divide the dot products by the square root of d."),
)
def attend(draw: Draw) -> list[Case]:
    slots = torch.tensor([[0, 1, 4, 0], [0, 1, 2, 5], [3, 0, 0, 0]])
    return [(draw.noise(3, 2), *draw.noise(2, 6, 2), slots, torch.tensor([3, 4, 1]))]


@exercise(
    (
        "lengths[:, None]",
        "lengths[:, None] - 1",
        "You overwrote the parent's own slot. The child's comes after it.",
    ),
    (
        "lengths[:, None]",
        "0 * lengths[:, None] + 3",
        "You wrote to the last column. The rows differ in length.",
    ),
)
def child_slots(draw: Draw) -> list[Case]:
    return [(draw.whole(40, 2, 4), torch.tensor([3, 1]), 40 + draw.whole(50, 2))]


@exercise(
    (
        "(root_visits - 1)",
        "0 * root_visits",
        "Subtract the simulations that the kept subtree has had already.",
    ),
    ("(root_visits - 1)", "root_visits", "One short: a node's first visit made it, and went to no child."),
)
def simulations_left(draw: Draw) -> list[Case]:
    return [(torch.tensor([1, 31, 50]), 50), (1 + draw.whole(20, 3), 20)]


@exercise(
    ("> left", ">= left", "A draw is not safe: the tie might go to the other token."),
    ("first - second", "first", "Compare the lead over the second child, not the leader's count."),
)
def lead_is_safe(draw: Draw) -> list[Case]:
    small = torch.tensor([[2, 9, 1], [8, 0, 3], [7, 6, 0]]), torch.tensor([6, 5, 3])
    return [small, (draw.whole(20, 12, 3), draw.whole(8, 12))]
