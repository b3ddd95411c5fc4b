"""PlanGen from end to end: training, guided decoding, the experiment and the command."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from tokenizers import processors

import ctgen
from ctgen.backend import hub
from ctgen.experiments.results import read_tables
from ctgen.plangen import guided
from ctgen.plangen.generator import Generator
from ctgen.plangen.metrics import follows
from ctgen.plangen.service import Service
from ctgen.plangen.training import presets
from ctgen.training.loop import Schedule
from tests import tiny
from tests.test_records import totto

COLOURS, SIZES, PLACES = ["red", "blue"], ["big", "wee"], ["here", "there"]
WORDS = [
    *tiny.WORDS[:2],
    "<pad>",
    "<start>",
    *COLOURS,
    *SIZES,
    *PLACES,
    *"0123456789:;=.",
    "it",
    "colour",
    "size",
    "place",
    "in",
    "any",
    "order",
    "plan",
]
IDS = {"vocab_size": len(WORDS), "eos_token_id": 0, "pad_token_id": 2, "decoder_start_token_id": 2}
QUICK = Schedule(1, 1e-2, 256)


def tokenizer():
    made = tiny.tokenizer(WORDS)
    made.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <end>", special_tokens=[("<end>", 0)]
    )
    made.pad_token, made.cls_token, made.sep_token = "<pad>", "<start>", "<end>"
    return made


def encoder_decoder(architecture):
    torch.manual_seed(0)
    if architecture == "t5":
        config = transformers.T5Config(d_model=32, d_kv=8, d_ff=32, num_layers=2, num_heads=2, **IDS)
    else:
        sides = {
            f"{side}_{name}": n
            for side in ("encoder", "decoder")
            for name, n in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
        }
        config = transformers.BartConfig(
            d_model=32, init_std=0.2, dropout=0, forced_eos_token_id=None, **sides, **IDS
        )
    return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()


def things(count, seed):
    """People always tell the size, then the colour, then the place."""
    rng = random.Random(seed)
    for i in range(count):
        triples = [
            ["it", key, rng.choice(values)]
            for key, values in (("size", SIZES), ("colour", COLOURS), ("place", PLACES))
        ]
        text = " ".join(["it", *(value for *_, value in triples), "."])
        yield {"triples": rng.sample(triples, 3), "references": [text], "seen": i % 2 == 0}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("plangen")
    bert = transformers.BertConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
    )
    models = {
        "t5": encoder_decoder("t5"),
        "bart": encoder_decoder("bart"),
        "bert": transformers.BertModel(bert),
    }
    for name, model in models.items():
        model.save_pretrained(root / name)
        tokenizer().save_pretrained(root / name)
    files = {
        f"webnlg/{split}.jsonl": things(n, n) for split, n in (("train", 200), ("validation", 8), ("test", 6))
    }
    files |= {f"totto/totto_{split}_data.jsonl": [totto(), totto("red", "2")] for split in ("train", "dev")}
    for name, rows in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("\n".join(map(json.dumps, rows)))
    return root


@pytest.fixture
def train(root, command, monkeypatch):
    monkeypatch.setenv("CTGEN_DATA_DIR", str(root))

    def run(name, preset, generator, *more, likelihood=QUICK):
        quick = {
            "planner": replace(QUICK, epochs=3),
            "likelihood": likelihood,
            "reinforce": Schedule(0.05, 1e-4, 256),
        }
        monkeypatch.setitem(presets.PRESETS, preset, replace(presets.PRESETS[preset], **quick))
        return command(
            "train",
            name,
            "--preset",
            preset,
            "--lm",
            root / generator,
            "--classifier",
            root / "bert",
            "--output",
            "mine",
            *more,
        )

    return run


def test_training_learns_the_order_and_the_texts_and_the_experiment_reports_them(train, command):
    slow = Schedule(12, 1e-2, 512)
    assert train("webnlg", "paper", "bart", "--part", "planner", likelihood=slow)[0] == 0
    Path("thing.json").write_text('{"name": "it", "place": "here", "colour": "red", "size": "wee"}')
    assert "has no generator-rl" in command("describe", "thing.json", "--model", "mine")[2]
    assert train("webnlg", "paper", "bart", likelihood=slow)[:2] == (0, "mine\n")
    assert "other settings (seed)" in train("webnlg", "paper", "bart", "--seed", 1, likelihood=slow)[2]
    Path("mine").rename("moved")
    assert (
        command("describe", "thing.json", "--model", "moved")[1]
        == "plan: size, colour, place\ntext: it wee red here .\n"
    )

    arguments = ["reproduce", "plangen", "--task", "moved", "--output", "out"]
    assert command(*arguments)[0] == 0
    tables = read_tables(Path("out"))
    summary = tables["summary"].query("records == 'all'").set_index(["method", "categories"])
    assert (
        summary.bleu["rl, predicted, greedy"].tolist()
        == [100, 100]
        == summary.s_bleu["rl, oracle, greedy"].tolist()
        == summary.bleu["rl, predicted, beam"].tolist()
    )
    assert summary.follows["rl, shuffled, greedy"].mean() < 1 and set(tables["plans"].plan_accuracy) == {1}
    assert set(tables["rows"].select_dtypes(exclude="number")) == {"method", "categories"}
    journal = Path("out/journal/0.jsonl")
    journal.write_text(journal.read_text()[:1000])
    assert command(*arguments)[0] == 0 and read_tables(Path("out"))["rows"].equals(tables["rows"])


def test_totto_runs_from_end_to_end_with_adapters(train, command, root):
    assert train("totto", "small", "t5")[0] == 0
    assert (
        not list(Path("mine").rglob("model.safetensors"))
        and "ToTTo" in Path("mine/planner/README.md").read_text()
    )
    status, out, _ = command("describe", root / "totto/totto_dev_data.jsonl", "--model", "mine", "--json")
    assert (
        status == 0
        and [set(json.loads(line)) for line in out.splitlines()] == [{"plan", "text", "follows_plan"}] * 2
    )


@pytest.mark.parametrize("architecture", ["t5", "bart"])
@torch.no_grad()
def test_the_service_and_the_greedy_loop_equal_plain_passes(architecture):
    generator = Generator(encoder_decoder(architecture), tokenizer())
    sources, written = [[4, 5, 6, 7, 0], [8, 0]], [[], [5], [5, 6, 7, 9], [4, 4]]
    service = Service(generator, sources)
    for cases in ([(0, written[1]), (1, written[3])], [(i, tail) for i in (0, 1) for tail in written]):
        answers = service([generator.tokenizer.encode(service.prompts[i]) + tail for i, tail in cases])
        for (i, tail), answer in zip(cases, answers, strict=True):
            logits = generator.model(
                torch.tensor([sources[i]]), decoder_input_ids=torch.tensor([[2, *tail]])
            ).logits
            expected = logits[0, -1].log_softmax(0)
            assert list(answer.values()) == pytest.approx(expected[list(answer)].tolist(), abs=1e-4)
    for source, tokens in zip(sources, generator.continue_all(sources), strict=True):
        plain = generator.model.generate(
            torch.tensor([source]), max_new_tokens=len(tokens), do_sample=False, num_beams=1
        )
        assert tokens == plain[0, 1:].tolist()


@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_beam_search_gives_a_record_the_same_text_alone_and_among_others(architecture):
    generator = Generator(encoder_decoder(architecture), tokenizer())
    records = [
        ctgen.as_record({"name": "it", "size": "big", "colour": "red", "place": "here"}),
        ctgen.as_record({"name": "it", "colour": "blue"}),
    ]
    together = generator.write(records, [None, None], beams=3)
    assert all(together) and together == [generator.write([r], [None], beams=3)[0] for r in records]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["nowhere.json"], "cannot read"),
        (["a.json", "--plan", "colour"], "choose from: city, rooms"),
        (["a.json", "--method", "beam"], "rerank"),
        (["a.json", "--beams", "0"], "beams"),
        (["a.json", "--model", "."], "has no planner"),
    ],
)
def test_bad_input_to_describe_gets_one_line(arguments, message, command):
    Path("a.json").write_text('{"name": "Kite Inn", "city": "Oslo", "rooms": 7}')
    status, out, err = command("describe", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


@pytest.mark.hub
def test_the_shipped_models_follow_a_plan_and_keep_foreign_letters(command):
    record = {"name": "Kite Inn", "city": "Tromsø", "owner": "Işık Demir", "floorCount": 7}
    for plan in (["owner", "city", "floorCount"], ["floorCount", "owner", "city"]):
        text = ctgen.describe(record, plan).text
        places = [text.index(str(record[key])) for key in plan]
        assert places == sorted(places)
    assert "Dec" in ctgen.describe({"name": "Ada", "birthDate": "1815-12-10"}).text
    assert sorted(ctgen.describe(record).plan) == sorted(plan)
    Path("a.json").write_text(json.dumps([record, {"name": "A", "note": "word " * 600}]))
    status, out, err = command("describe", "a.json")
    assert (status, out) == (2, "") and "record 2" in err and "limit of 512" in err


@pytest.mark.hub
def test_a_value_that_t5_cannot_write_comes_out_whole():
    values = [
        "<20 euros",
        "kite.example/~ada",
        "{a^b}",
        "C:\\temp",
        "½ pint",
        "₹200",
        "北京",
        "नमस्ते",
        "Тверь",
    ]
    records = [ctgen.as_record({"name": "Kite Inn", "motto": value, "city": "Oslo"}) for value in values]
    models = ctgen.PlanGen()
    for value, found in zip(values, models.describe_all(records, [(0, 1)] * len(values)), strict=True):
        assert value in found.text and found.follows_plan
    [mended] = guided.mend(models.generator, [(records[0], (0, 1))], ["Kite Inn: 20 euros, Oslo."], "rerank")
    assert "<20 euros" in mended
    unclear = ctgen.as_record({"name": "Kite Inn", "least": "<20", "most": "20"})
    assert models.generator.alphabet.restore("It costs 20.", unclear) == "It costs 20."


@pytest.mark.parametrize(
    "value, lossy",
    [
        ("<20 euros", "20 euros"),
        ("kite.example/~ada", "kite.example/ada"),
        ("-7", "7"),
        ("15%", "15"),
        ("C++", "C"),
        ("北京", "BeiJing"),
    ],
)
def test_only_the_whole_value_follows_the_plan(value, lossy):
    record = ctgen.as_record({"name": "Kite Inn", "note": value})
    assert follows(record, (0,), f"Kite Inn has {value}.")
    assert not follows(record, (0,), f"Kite Inn has {lossy}.")


@pytest.mark.hub
@pytest.mark.parametrize("method", guided.REMEDIES)
def test_guided_decoding_mends_a_faulty_text_and_leaves_a_sound_one(method):
    record, generator = (
        ctgen.as_record({"name": "Kite Inn", "city": "Oslo", "owner": "Ada Reed"}),
        ctgen.PlanGen().generator,
    )
    sound = "Kite Inn: Oslo, then Ada Reed."
    kept, mended = guided.mend(generator, [(record, (0, 1)), (record, (1, 0))], [sound] * 2, method)
    assert kept == sound and follows(record, (1, 0), mended)


def test_a_t5_without_its_vocabulary_is_refused(tmp_path):
    """It is what the hub's cache holds once the weights are down, and it would write empty texts."""
    encoder_decoder("t5").save_pretrained(tmp_path)
    with pytest.raises(ctgen.CtgenError, match="no tokenizer files"):
        hub.load_tokenizer(str(tmp_path))
