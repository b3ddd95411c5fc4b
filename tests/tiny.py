"""Tiny random models of real architectures. They need no download."""

import random
import shutil
import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import ctgen
from ctgen.backend import kernels
from ctgen.guides.classifier import Classifier
from ctgen.guides.conditional import ClassConditionalLM
from ctgen.guides.head import HeadGuide
from ctgen.models.transformer import TransformerLM

WORDS = ["<end>", "<unk>", *string.ascii_lowercase[:16], "bad", "good", "odd", "true", "false", ":"]
PROMPTS = ["a b c", "d", "e f g h i j k", "b b", "good c a d"]
TARGETS = ["good", "bad", "bad", "good", "bad"]

_SIZES = {
    "vocab_size": len(WORDS),
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
    "initializer_range": 0.3,
}
_LLAMA = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 4,
    "max_position_embeddings": 64,
}
ARCHITECTURES = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 64},
    "llama": _LLAMA,
    "mistral": {**_LLAMA, "sliding_window": 4},
    "bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 2},
    "granite": {**_LLAMA, "logits_scaling": 3.0},  # these three change their logits after the last layer
    "cohere": {**_LLAMA, "logit_scale": 0.5},
    "gemma2": {**_LLAMA, "final_logit_softcapping": 1.5, "sliding_window": 4},
    "llama4_text": {
        **_LLAMA,
        "intermediate_size_mlp": 32,
        "num_local_experts": 2,
        "no_rope_layers": [1, 0],
        "floor_scale": 6,
        "attn_scale": 2.0,
    },
    "phi3": {
        **_LLAMA,
        "original_max_position_embeddings": 6,
        "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0, 1.0], "long_factor": [4.0, 9.0]},
    },
    "mamba": {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4},  # has no keys and values
}


def tokenizer(words=WORDS, start=False):
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    if start:
        core.post_processor = processors.TemplateProcessing(single="<end> $A", special_tokens=[("<end>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>", pad_token="<end>")


def lm(architecture="gpt2", seed=0, device="cpu", cache=True, dtype=torch.float32):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(architecture, **_SIZES, **ARCHITECTURES[architecture])
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False).to(device, dtype)
    model.get_output_embeddings().weight[0] = (
        model.get_output_embeddings().weight[3] * 0.9
    )  # so that texts end
    kernels.tune(model)
    return TransformerLM(model, tokenizer(), cache=cache)


TEMPLATE = (
    "{% for m in messages %}<end> {{ 'true' if m.role == 'user' else 'false' }} : {{ m.content }} "
    "{% endfor %}{% if add_generation_prompt %}<end> false :{% endif %}"
)


def chatting(model):
    """The same weights, with a chat template and a tokenizer that adds a start token."""
    words = tokenizer(start=True)
    words.chat_template, words.bos_token = TEMPLATE, "<end>"
    return TransformerLM(model.model, words)


def chat(text):
    return [{"role": "user", "content": text}]


def classifier(device="cpu"):
    """A BERT whose vocabulary is in another order than the LM's."""
    torch.manual_seed(1)
    sizes = {name: value for name, value in _LLAMA.items() if name not in ("num_key_value_heads", "head_dim")}
    config = transformers.BertConfig(**_SIZES, **sizes, id2label={0: "bad", 1: "good"})
    model = transformers.BertForSequenceClassification(config).requires_grad_(False).to(device)
    kernels.tune(model)
    return Classifier(model, tokenizer(WORDS[:2] + WORDS[:1:-1], start=True))


def head(backbone):
    generator = torch.Generator().manual_seed(2)
    return HeadGuide(backbone, torch.randn(2, 16, generator=generator), torch.zeros(2), ["bad", "good"])


def cc_lm(labels=("bad", "good"), true_false=False, device="cpu"):
    bias = [0.1, -0.2, 0.3][: 2 if true_false else len(labels)]
    return ClassConditionalLM(lm(seed=5, device=device), labels, true_false=true_false, scale=1.7, bias=bias)


def change_one_weight(folder):
    """In a saved GPT-2."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.transformer.h[0].mlp.c_fc.weight.data[0, 0] += 1
    model.save_pretrained(f"{folder}-changed")
    shutil.copy(f"{folder}-changed/model.safetensors", folder)


def hashed(texts):
    """A function guide with an arbitrary verdict for each text."""
    return [random.Random(text).random() for text in texts]


def every_method(device="cpu"):
    """The LM, and a guide and method for each name."""
    model = lm(device=device)
    bert, own_head, coded = classifier(device), head(model), cc_lm(device=device)
    separate = head(lm(seed=3, device=device))
    search = {"iterations": 12, "children": 6}

    def unsure(rollouts):
        return (rollouts.scores[:, -1] - 0.5).abs() > 0.3

    return model, {
        "sample": (bert, ctgen.Sample()),
        "mcts": (bert, ctgen.PPLMCTS(**search)),
        "mcts alpha": (own_head, ctgen.PPLMCTS(alpha=0.7, **search)),
        "mcts roll-outs": (
            separate,
            ctgen.PPLMCTS(rollout=3, rollout_policy="sample", stop=unsure, **search),
        ),
        "mcts adaptive": (separate, ctgen.PPLMCTS(rollout="adaptive", **search)),
        "mcts-plus": (own_head, ctgen.MCTSPlus(visit_temperature=0.5, **search)),
        "halving": (own_head, ctgen.MCTSPlus(select=ctgen.Halving(iterations=12), **search)),
        "gedi-mcts": (coded, ctgen.GeDiMCTS(omega=3, children=6)),
        "smc": (separate, ctgen.SMC(particles=4)),
        "nucleus": (bert, ctgen.Rerank(proposals=6, chooser="sampling", alpha=0.8)),
        "beam": (separate, ctgen.Rerank(proposer="beam", proposals=4, chooser="first-true")),
        "beam sampling": (coded, ctgen.Rerank(proposer="beam-sampling", proposals=3)),
        "cc-lm": (coded, ctgen.CCLM()),
        "gedi": (coded, ctgen.GeDi()),
        "gedi topics": (cc_lm(("bad", "good", "odd"), true_false=True, device=device), ctgen.GeDi(away=True)),
        "fudge": (separate, ctgen.FUDGE(top_k=5)),
        "pplm head": (own_head, ctgen.PPLM(iterations=2)),
        "pplm words": (ctgen.BagOfWords({"bad": ["a", "b"], "good": ["c", "d"]}), ctgen.PPLM()),
    }


METHOD_NAMES = list(every_method()[1])


def tokens(results):
    return [result.token_ids for result in results]
