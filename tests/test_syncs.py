"""How often the search makes Python wait for a GPU, and that its Python work does not grow with the batch."""

import sys
from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

import ctgen
from ctgen.generation import Run
from tests import tiny

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "bincount", "equal", "repeat_interleave"}
READS |= {"__bool__", "__int__", "__float__", "__index__"}


class Waits(TorchFunctionMode):
    """Counts, by package, the calls that read from the device: values, or the size of a masked selection."""

    def __init__(self):
        super().__init__()
        self.by, self.operations = Counter(), 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        index = args[1] if name in ("__getitem__", "__setitem__") else ()
        parts = index if isinstance(index, tuple) else (index,)
        masked = any(getattr(part, "dtype", None) == torch.bool for part in parts)
        self.operations += name != "__get__"
        if (name in READS or masked) and args[0].is_cuda:
            self.by[sys._getframe(1).f_globals["__name__"].partition(".")[0]] += 1
        return function(*args, **(kwargs or {}))


def counted_steps(device, guide_kind, method, copies=1, ahead=False):
    lm = tiny.lm(device=device)
    guide = {
        "head": lambda: tiny.head(lm),
        "other head": lambda: tiny.head(tiny.lm(seed=3, device=device)),
        "classifier": lambda: tiny.classifier(device),
        "cc-lm": lambda: tiny.cc_lm(device=device),
    }[guide_kind]()
    lm.cheap_rows = guide.cheap_rows = 64 if ahead else 1
    prompts = tiny.PROMPTS * copies
    search = method.search(Run(lm, guide, prompts, "good", method, 6, 0, len(prompts)).job)
    search.start(torch.arange(len(prompts), device=device))
    while True:
        with Waits() as waits:
            finished = search.step()
        if finished is None:
            return
        yield waits


SMALL = {"iterations": 10, "children": 5}
SEARCHES = {
    "head": ("head", ctgen.PPLMCTS(**SMALL)),
    "classifier": ("classifier", ctgen.PPLMCTS(**SMALL)),
    "alpha": ("head", ctgen.PPLMCTS(alpha=0.8, **SMALL)),
    "roll-outs": ("other head", ctgen.PPLMCTS(rollout=3, rollout_policy="sample", **SMALL)),
    "shared passes": ("head", ctgen.PPLMCTS(rollout=3, **SMALL)),
    "adaptive": ("classifier", ctgen.PPLMCTS(rollout="adaptive", **SMALL)),
    "mcts-plus": ("head", ctgen.MCTSPlus(**SMALL)),
    "gedi-mcts": ("cc-lm", ctgen.GeDiMCTS(**SMALL)),
}


def test_the_counter_sees_reads_and_masks(cuda):
    x = torch.arange(4, device="cuda")
    with Waits() as waits:
        assert (x[x > 1].tolist(), bool(x.any()), len(x + 1)) == ([2, 3], True, 4)
    assert waits.by.total() == 3


GUESSING = ("head", "classifier", "shared passes", "adaptive")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, ahead", [*((name, False) for name in SEARCHES), *((name, True) for name in GUESSING)]
)
def test_a_step_waits_three_times_at_most(cuda, name, ahead):
    steps = [waits.by for waits in counted_steps("cuda", *SEARCHES[name], ahead=ahead)]
    ours, everyone = [step.total() - step["transformers"] for step in steps], [step.total() for step in steps]
    print(f"{name}, {ahead=}: ours {max(ours)} at most, with transformers' {max(everyone)}", end=", ")
    print(f"and {sum(everyone) / len(steps):.1f} on average")
    assert min(ours) >= 1 and max(ours) <= 3


@pytest.mark.parametrize("name", ["head", "roll-outs"])
def test_forty_times_the_rows_take_the_same_tensor_operations(cuda, name):
    few, many = ([waits.operations for waits in counted_steps("cuda", *SEARCHES[name], n)] for n in (1, 40))
    assert few == many


def test_the_tree_is_on_the_models_device(cuda):
    lm, method = tiny.lm(device="cuda"), ctgen.PPLMCTS()
    tree = method.search(Run(lm, tiny.hashed, "a", None, method, 3, 0, 1).job).tree
    assert all(field.is_cuda for field in vars(tree).values() if field is not None)
