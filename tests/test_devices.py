"""What can be known about GPUs without one, and the tests that run when there is one."""

import inspect
from collections import Counter

import pytest
import torch
from torch.overrides import TorchFunctionMode

import ctgen
from ctgen.generation import Run
from ctgen.methods.mcts.search import Search
from tests import tiny

FACTORIES = {
    getattr(torch, name)
    for name in (
        "tensor",
        "as_tensor",
        "zeros",
        "ones",
        "empty",
        "full",
        "arange",
        "eye",
        "rand",
        "randn",
        "linspace",
    )
}
SYNCS = {
    "item",
    "tolist",
    "numpy",
    "cpu",
    "nonzero",
    "unique",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
}


class NoDefaultDevice(TorchFunctionMode):
    """A tensor made without a device would land on the CPU, wherever the models are."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in FACTORIES and (kwargs or {}).get("device") is None:
            caller = inspect.currentframe().f_back.f_globals["__name__"]
            assert caller.startswith(("torch", "transformers")), f"{caller} made a tensor without a device"
        return function(*args, **(kwargs or {}))


class CountSyncs(TorchFunctionMode):
    """Counts the calls that make the host wait for a GPU: reading values, and indexing by a mask."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        masked = name in ("__getitem__", "__setitem__") and getattr(args[1], "dtype", None) == torch.bool
        if name in SYNCS or masked:
            self.calls[name] += 1
        return function(*args, **(kwargs or {}))


def run(lm, guide, method):
    return tiny.tokens(
        ctgen.generate(lm, guide, tiny.PROMPTS, tiny.TARGETS, method, max_new_tokens=5, batch_size=3)
    )


@pytest.mark.parametrize("name", tiny.METHOD_NAMES)
def test_every_tensor_is_made_on_the_models_device(name):
    lm, methods = tiny.every_method()
    with NoDefaultDevice():
        found = run(lm, *methods[name])
    with torch.device("meta"):  # a stray tensor has no values here, so using it fails or changes the text
        assert run(lm, *methods[name]) == found


def test_the_device_check_catches_a_stray_tensor():
    def careless(children, c_puct):
        return ctgen.puct(children, c_puct) + torch.zeros(1)

    lm, guide = tiny.lm(), tiny.classifier()
    with NoDefaultDevice(), pytest.raises(AssertionError, match="without a device"):
        run(lm, guide, ctgen.PPLMCTS(select=careless))


def syncs_per_step(prompts, guide_kind, **options):
    lm, method = tiny.lm(), ctgen.PPLMCTS(iterations=10, children=5, **options)
    guide = tiny.head(lm) if guide_kind == "head" else tiny.classifier()
    search, counts = Search(method, Run(lm, guide, prompts, "good", method, 4, 0, len(prompts)).job), []
    while len(rows := search.busy.nonzero()[:, 0]):
        with CountSyncs() as counter:
            search.step(rows)
        counts.append(counter.calls.total())
    return counts


@pytest.mark.parametrize("guide_kind, options", [("head", {}), ("head", {"rollout": 2}), ("classifier", {})])
def test_host_synchronisations_per_step_do_not_grow_with_the_batch(guide_kind, options):
    few, many = (syncs_per_step(tiny.PROMPTS * copies, guide_kind, **options) for copies in (1, 20))
    print(f"{guide_kind} {options}: at most {max(few)} a step at batch 5, and {max(many)} at batch 100")
    assert min(few) > 0 and max(many) < 50
    if guide_kind == "head":  # a classifier's texts go in a few groups of like length
        assert few == many


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
@pytest.mark.parametrize("device", ["cuda", "banana"])
def test_a_missing_device_is_named(device):
    with pytest.raises(ctgen.CtgenError, match=f"device '{device}' is not available"):
        ctgen.ToyLM.reviews(device)


@pytest.mark.gpu
@pytest.mark.parametrize("name", tiny.METHOD_NAMES)
def test_a_gpu_writes_what_a_cpu_writes(name):
    (cpu, on_cpu), (gpu, on_gpu) = tiny.every_method(), tiny.every_method("cuda")
    assert run(gpu, *on_gpu[name]) == run(cpu, *on_cpu[name])


@pytest.mark.gpu
def test_cuda_is_the_default_and_holds_the_tree(folders):
    lm, method = ctgen.load_lm(folders / "lm"), ctgen.PPLMCTS()
    tree = Search(method, Run(lm, tiny.hashed, "a", None, method, 3, 0, 1).job).tree
    assert all(field.is_cuda for field in vars(tree).values() if torch.is_tensor(field))
