"""Every method on a CUDA device: the simulated one, and a real one where there is one."""

import pytest
import torch

import ctgen
from ctgen.backend import room
from tests import tiny


def run(lm, guide, method):
    return tiny.tokens(
        ctgen.generate(lm, guide, tiny.PROMPTS, tiny.TARGETS, method, max_new_tokens=5, batch_size=3)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", tiny.METHOD_NAMES)
def test_a_gpu_writes_what_a_cpu_writes(name, cuda):
    (cpu, on_cpu), (gpu, on_gpu) = tiny.every_method(), tiny.every_method(cuda)
    assert gpu.device == cuda
    assert run(gpu, *on_gpu[name]) == run(cpu, *on_cpu[name])


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_each_architecture_does_so_with_a_function_as_its_guide(architecture, cuda):
    method, guide = ctgen.PPLMCTS(iterations=4, rollout=1), tiny.hashed
    on_gpu, on_cpu = (
        ctgen.generate(
            tiny.lm(architecture, device=device), guide, tiny.PROMPTS, None, method, max_new_tokens=2
        )
        for device in (cuda, "cpu")
    )
    assert tiny.tokens(on_gpu) == tiny.tokens(on_cpu)


def test_a_stray_tensor_inside_a_search_is_caught(cuda):
    def careless(children, c_puct):
        return ctgen.puct(children, c_puct) + torch.zeros(1)

    with pytest.raises(RuntimeError, match="same device"):
        run(tiny.lm(device=cuda), tiny.classifier(cuda), ctgen.PPLMCTS(select=careless))


def test_cuda_is_the_default_and_gets_no_layer_that_was_written_for_a_cpu(cuda, folders):
    lm = ctgen.load_lm(folders / "lm")
    assert lm.device == cuda
    assert {type(layer).__module__.split(".")[0] for layer in lm.model.modules()} == {"torch", "transformers"}


def test_work_that_does_not_fit_is_measured_against_the_gpus_memory(cuda, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    with pytest.raises(ctgen.CtgenError, match="is free on cuda:0"):
        room.check_memory(10**9, cuda, "the tree", "use a smaller batch")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
@pytest.mark.parametrize("device", ["cuda", "banana"])
def test_a_missing_device_is_named(device):
    with pytest.raises(ctgen.CtgenError, match=f"device '{device}' is not available"):
        ctgen.ToyLM.reviews(device)
