"""Models as people hold them: loaded, in a pipeline or in a LoRA folder, and with their own odd limits."""

import peft
import pytest
import torch
import transformers

import ctgen
from ctgen.guides.classifier import Classifier
from ctgen.models.transformer import TransformerLM
from tests import tiny

GREEDY = ctgen.Sample(top_k=1)
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def written(lm, guide=None, method=GREEDY, prompts=tiny.PROMPTS, **options):
    return tiny.tokens(ctgen.generate(lm, guide, prompts, "good", method, max_new_tokens=6, **options))


def test_a_loaded_model_works_and_is_left_as_it_was(folders):
    model = transformers.AutoModelForCausalLM.from_pretrained(folders / "lm").train()
    before = repr(model)
    lm, expected = ctgen.load_lm(model, tokenizer=tiny.tokenizer()), written(ctgen.load_lm(folders / "lm"))
    assert written(lm) == expected
    assert (
        repr(model) == before
        and model.training
        and all(weight.requires_grad for weight in model.parameters())
    )
    assert next(lm.model.parameters()).data_ptr() == next(model.parameters()).data_ptr()
    assert written(ctgen.load_lm(transformers.pipeline("text-generation", str(folders / "lm")))) == expected
    with pytest.raises(ctgen.CtgenError, match="needs its tokenizer"):
        ctgen.load_lm(model)
    with pytest.raises(ctgen.CtgenError, match="AutoModelForSequenceClassification, not GPT2LMHeadModel"):
        ctgen.load_guide(model, tokenizer=tiny.tokenizer())


def test_a_pipeline_is_a_guide(folders):
    pipeline = transformers.pipeline("text-classification", str(folders / "guide"), device="cpu")
    lm, method = tiny.lm(), ctgen.FUDGE()
    expected = written(lm, ctgen.load_guide(folders / "guide", device="cpu"), method)
    assert written(lm, pipeline, method) == written(lm, ctgen.load_guide(pipeline), method) == expected


def adapted(model, task, modules):
    torch.manual_seed(0)
    options = {"task_type": task, "target_modules": modules, "fan_in_fan_out": task == "CAUSAL_LM"}
    model = peft.get_peft_model(model, peft.LoraConfig(init_lora_weights=False, **options)).eval()
    model.save_pretrained("lora")
    return model


def test_a_lora_lm_as_a_folder_without_a_tokenizer_and_as_a_loaded_model(folders):
    model = adapted(
        transformers.AutoModelForCausalLM.from_pretrained(folders / "lm"), "CAUSAL_LM", ["c_attn"]
    )
    expected = model(torch.tensor([[2, 3, 4]])).logits[0, -1]
    assert not torch.allclose(expected, tiny.lm().logits_after("a b c"), atol=1e-2)
    for lm in (ctgen.load_lm("lora", device="cpu"), ctgen.load_lm(model, tokenizer=folders / "lm")):
        assert lm.cached and torch.allclose(lm.logits_after("a b c"), expected, atol=1e-4)


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_a_lora_classifier_has_its_own_outputs(folders, outputs):
    options = {"num_labels": outputs, "ignore_mismatched_sizes": True}
    base = transformers.AutoModelForSequenceClassification.from_pretrained(folders / "guide", **options)
    model, guide = adapted(base, "SEQ_CLS", ["query"]), ctgen.load_guide("lora", device="cpu")
    logits = model(**guide.tokenizer("a b c", return_tensors="pt")).logits
    assert torch.allclose(guide("a b c"), logits.sigmoid() if outputs == 1 else logits.softmax(1), atol=1e-5)


@pytest.mark.parametrize("name", ["sample", "mcts", "beam", "smc", "pplm words"])
def test_rows_that_the_tokenizer_lacks_are_never_written(name):
    lm, methods = tiny.every_method()
    small = TransformerLM(lm.model, tiny.tokenizer(tiny.WORDS[:8]))
    assert max(map(max, written(small, *methods[name], prompts=["a b", "c"]))) < 8


def test_a_token_that_the_model_lacks_is_named():
    lm = TransformerLM(tiny.lm().model, tiny.tokenizer([*tiny.WORDS, "extra"]))
    assert written(lm) == written(tiny.lm())
    with pytest.raises(ctgen.CtgenError, match="has the token 'extra'"):
        written(lm, prompts=["a extra"])


@pytest.mark.parametrize("architecture", ["phi3", "llama4_text", "gemma2", "granite", "cohere"])
def test_a_text_is_the_same_alone_beside_a_long_one_and_without_the_cache(architecture):
    """The long prompt is past the switch of the tiny Phi-3 and Llama-4, and the others cross it."""
    lm, search = tiny.lm(architecture), ctgen.PPLMCTS(iterations=8, rollout=2)
    for method in (search, ctgen.PPLM(iterations=2)):
        assert written(lm, tiny.head(lm), method) == written(lm, tiny.head(lm), method, batch_size=1)
    plain = tiny.lm(architecture, cache=False)
    assert written(lm, tiny.head(lm), search) == written(plain, tiny.head(plain), search)


def test_roberta_has_two_positions_fewer_than_it_says():
    config = transformers.RobertaConfig(vocab_size=30, max_position_embeddings=514, **SMALL)
    guide = Classifier(transformers.RobertaForSequenceClassification(config), tiny.tokenizer())
    assert guide("a " * 512).shape == (1, 2)
    with pytest.raises(ctgen.CtgenError, match="513 tokens is too long.*512"):
        guide("a " * 513)


def test_xlnet_has_no_limit_and_padding_does_not_move_its_scores():
    config = transformers.XLNetConfig(vocab_size=30, d_model=16, n_layer=1, n_head=2, initializer_range=0.5)
    guide = Classifier(transformers.XLNetForSequenceClassification(config), tiny.tokenizer())
    guide.check_prompt("a " * 600, 20)
    assert torch.allclose(guide(["a b", "c d e f"])[0], guide("a b")[0], atol=1e-6)


def test_t5_and_pickled_weights_are_refused_with_the_cause(tmp_path):
    transformers.T5Config().save_pretrained("t5")
    with pytest.raises(ctgen.CtgenError, match="but an encoder-decoder; use"):
        ctgen.load_lm("t5")
    tiny.lm().model.config.save_pretrained("old")
    (tmp_path / "old" / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(ctgen.CtgenError, match="only pickled weights.*save_pretrained"):
        ctgen.load_lm("old")
