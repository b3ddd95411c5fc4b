"""Every training loop on a CUDA device, with tiny models and a few rows, and then the use of what it made."""

import gzip
import json
import random
import shutil
import socket
from pathlib import Path

import pytest
import torch
import transformers
from torch.optim.optimizer import register_optimizer_step_pre_hook

import ctgen
from ctgen.files import paths
from tests import tiny

LETTERS = {"negative": "ijklmnop", "positive": "abcdefgh"}
RECORDS = [
    {"triples": [["a", "b", x], ["a", "c", y]], "references": [f"a {y} {x}"]} for x in "def" for y in "ghi"
]
SIZES = {"vocab_size": len(tiny.WORDS), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}


def reviews():
    rng = random.Random(0)
    return [(" ".join(rng.choices(LETTERS[label], k=12)), label) for label in [*LETTERS] * 40]


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder of data sets and of tiny random stand-ins for the pretrained models."""
    root = tmp_path_factory.mktemp("inputs")
    rows = [{"title": text[0], "content": text, "label": int(y == "positive")} for text, y in reviews()]
    write_lines(root / "amazon_polarity/train.jsonl.gz", rows)
    for split in ("train", "validation"):
        write_lines(root / f"webnlg/{split}.jsonl.gz", RECORDS)
    small = {**SIZES, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    decoder = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_start_token_id": 0}
    torch.manual_seed(0)
    models = {
        "gpt2": transformers.GPT2LMHeadModel(transformers.GPT2Config(**small)),
        "bert": transformers.BertModel(transformers.BertConfig(**small, intermediate_size=16)),
        "t5": transformers.T5ForConditionalGeneration(
            transformers.T5Config(d_model=16, d_ff=16, num_layers=1, decoder_start_token_id=0, **SIZES)
        ),
        "bart": transformers.BartForConditionalGeneration(
            transformers.BartConfig(**small, **decoder, encoder_ffn_dim=16, decoder_ffn_dim=16)
        ),
    }
    tokenizer = tiny.tokenizer()
    tokenizer.cls_token = tokenizer.sep_token = "<end>"
    for name, model in models.items():
        model.save_pretrained(root / name)
        tokenizer.save_pretrained(root / name)
    return root


@pytest.fixture
def optimizers(cuda, inputs, monkeypatch):
    """Those that took a step. At each step, the weights must be on the device and have gradients."""
    seen, looked_up = set(), []

    def check(optimizer, *_):
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        assert all(weight.is_cuda for weight in weights)
        assert sum(weight.grad is None for weight in weights) <= 2  # the planner does not use BERT's pooler
        seen.add(optimizer)

    def refuse(host, *_, **__):
        looked_up.append(host)
        raise OSError("no network")

    monkeypatch.setenv("CTGEN_DATA_DIR", str(inputs))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    with register_optimizer_step_pre_hook(check):
        yield seen
    assert not looked_up, "training went to the network, perhaps for the code of a kernel"


def test_the_small_preset_and_every_part_that_it_trains(optimizers):
    task = ctgen.load_task(ctgen.train("amazon", "task"))
    assert len(optimizers) >= 5  # two LMs, the guide and two class-conditional LMs
    for part in ("guide", "oracle", "head", "cc-lm", "cc-lm-classloss"):
        [result] = ctgen.generate(task.lm(), task.guide(part), "a", "positive", max_new_tokens=1)
        assert 0 <= result.score <= 1


def test_the_classifier_of_the_paper_preset(optimizers, inputs):
    models = {"lm": str(inputs / "gpt2"), "classifier": str(inputs / "bert")}
    folder = ctgen.train("amazon", "task", preset="paper", parts=["guide"], **models)
    assert len(optimizers) >= 2
    assert ctgen.load_task(folder).guide()(["a b"]).sum().item() == pytest.approx(1)


def test_a_lora_adapter(optimizers, inputs):
    shutil.copytree(inputs / "gpt2", paths.carried("distilbert/distilgpt2"))
    guide = ctgen.load_guide(ctgen.train("sentiment-cc-lm", "adapter"))
    assert len(optimizers) == 1
    assert guide(["a b"]).sum().item() == pytest.approx(1)


@pytest.mark.parametrize("preset, generator", [("small", "t5"), ("paper", "bart")])
def test_the_three_stages_of_plangen(optimizers, inputs, preset, generator):
    models = {"lm": str(inputs / generator), "classifier": str(inputs / "bert")}
    folder = ctgen.train_plangen("webnlg", Path("mine"), preset=preset, **models)
    assert len(optimizers) == 3
    description = ctgen.PlanGen(folder).describe(RECORDS[0]["triples"])
    assert sorted(description.plan) == ["b", "c"]
