"""The first run on a GPU. It needs no network, and it stops itself after --seconds.

First it checks that the GPU writes the CPU's tokens, with each method, on the small models that ship.
Then it times the plain search against the engine. Those models have the sizes of the paper's GPT-2 and BERT
but random weights, so their search trees have other shapes than those of trained models.

Exits with status 1 if the GPU's tokens differ from the CPU's, or if the time ends before they are compared.
"""

import _thread
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import ctgen
from benchmarks.common import LABELS, Record, neutral_prompts, options, timed
from benchmarks.plain import PlainMCTS
from ctgen.backend.devices import pick_device
from ctgen.errors import first_line
from ctgen.files import paths
from ctgen.models.guide import Guide
from ctgen.models.lm import LanguageModel

# Of the tasks that ship, the French one alone has a class-conditional LM.
TASK = paths.MODELS / "cls"
PROMPTS = ["Ce film est", "J'ai lu ce livre et", "Un album", "Je pense que cet auteur a"]
WORDS = {"negative": ["mauvais", "nul"], "positive": ["bon", "superbe"]}
# With no other settings, transformers' configurations are those of GPT-2 small and BERT-base.
SIZES: dict[str, int] = {"vocab_size": 50257}
DTYPES = ("float32", "bfloat16")


def tokens_of_each_method(device: torch.device, tokens: int) -> dict[str, list[list[int]]]:
    task = ctgen.load_task(TASK, device=device)
    lm, guide, coded = task.lm(), task.guide(), task.guide("cc-lm-classloss")
    search: dict[str, Any] = {"iterations": 16}
    runs = {
        "sample": (guide, ctgen.Sample()),
        "rerank": (guide, ctgen.Rerank()),
        "fudge": (guide, ctgen.FUDGE(top_k=20)),
        "smc": (guide, ctgen.SMC()),
        "ppl-mcts": (guide, ctgen.PPLMCTS(**search)),
        "ppl-mcts, roll-outs": (guide, ctgen.PPLMCTS(rollout=3, **search)),
        "ppl-mcts, adaptive": (guide, ctgen.PPLMCTS(rollout="adaptive", **search)),
        "mcts-plus": (guide, ctgen.MCTSPlus(**search)),
        "cc-lm": (coded, ctgen.CCLM()),
        "gedi": (coded, ctgen.GeDi()),
        "gedi-mcts": (coded, ctgen.GeDiMCTS()),
        "pplm": (ctgen.BagOfWords(WORDS), ctgen.PPLM()),
    }
    found = {}
    for name, (own_guide, method) in runs.items():
        results = ctgen.generate(lm, own_guide, PROMPTS, LABELS * 2, method, max_new_tokens=tokens)
        found[name] = [result.token_ids for result in results]
    return found


def count_same(ours: list[list[int]], theirs: list[list[int]]) -> int:
    return sum(one == other for one, other in zip(ours, theirs, strict=True))


def agrees_with_cpu(device: torch.device, tokens: int, record: Record) -> bool:
    expected = tokens_of_each_method(torch.device("cpu"), tokens)
    found = tokens_of_each_method(device, tokens)
    for name, texts in found.items():
        record.add(method=name, texts=len(texts), same_as_cpu=count_same(texts, expected[name]))
    return found == expected


def save_random_models(folder: Path) -> None:
    """Writes a GPT-2 to `folder`/lm and a BERT to `folder`/guide. Each of their tokens is a whole word."""
    torch.manual_seed(0)
    words = ["<end>", *sorted(set(" ".join(neutral_prompts(40)[0]).split()))]
    words += [f"w{i}" for i in range(SIZES["vocab_size"] - len(words))]
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "w0"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    lm = transformers.GPT2LMHeadModel(transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **SIZES))
    lm.transformer.ln_f.weight.data *= 8  # roughly as peaked as a trained LM, so that trees grow deep
    config = transformers.BertConfig(id2label=dict(enumerate(LABELS)), **SIZES)
    for name, model in (("lm", lm), ("guide", transformers.BertForSequenceClassification(config))):
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


def race(lm: LanguageModel, guide: Guide, batch: int, tokens: int, iterations: int) -> dict[str, Any]:
    """Both searches on the same prompts. Rounding can make their texts differ, above all in bfloat16."""
    settings: dict[str, Any] = {"iterations": iterations, "repetition_penalty": 1.0}
    plain = timed(lm, guide, PlainMCTS(**settings), batch, tokens, batch)
    engine = timed(lm, guide, ctgen.PPLMCTS(**settings), batch, tokens, batch)
    return {
        "tokens": tokens,
        "plain": plain.figures(),
        "engine": engine.figures(),
        "speed_up": round(plain.seconds / engine.seconds, 1),
        "same_texts": count_same(plain.tokens, engine.tokens),
    }


def longest_race(
    lm: LanguageModel, guide: Guide, batch: int, tokens: int, iterations: int, until: float
) -> dict[str, Any]:
    """A race of up to `tokens` tokens that ends by the time `until`. A race of one token shows the pace."""
    start = time.monotonic()
    first = race(lm, guide, batch, 1, iterations)
    now = time.monotonic()
    pace = 1.25 * (now - start)  # a later token costs a little more, since the guide reads a longer text
    affordable = min(tokens, int((until - now) / pace))
    return race(lm, guide, batch, affordable, iterations) if affordable > 1 else first


def time_searches(
    device: torch.device, batches: list[int], tokens: int, iterations: int, deadline: float, record: Record
) -> None:
    """Each race has an equal share of the time that is left, so small batches leave more for large ones."""
    races = list(product(sorted(batches), DTYPES))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        save_random_models(Path(folder))
        for done, (batch, dtype) in enumerate(races):
            lm = ctgen.load_lm(Path(folder, "lm"), device=device, dtype=dtype)
            guide = ctgen.load_guide(Path(folder, "guide"), device=device, dtype=dtype)
            now = time.monotonic()
            until = now + (deadline - now) / (len(races) - done)
            try:
                row = longest_race(lm, guide, batch, tokens, iterations, until)
            except (ctgen.CtgenError, torch.OutOfMemoryError) as error:
                row = {"skipped": first_line(error)}
            record.add(batch=batch, dtype=dtype, **row)


@contextmanager
def time_limit(seconds: float, record: Record) -> Iterator[None]:
    """Leave the block after `seconds`, or at Ctrl+C, and say so in the record."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    timer = threading.Timer(seconds, _thread.interrupt_main)
    try:
        timer.start()
        yield
    except KeyboardInterrupt:
        record.add(stopped="before the end; a larger --seconds gives the remaining rows")
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def main() -> int:
    parser = options(__doc__)
    parser.set_defaults(output=Path("gpu.json"))
    parser.add_argument("--seconds", type=float, default=420, help="default: 420")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32, 900])
    parser.add_argument("--tokens", type=int, default=16, help="the most in a text; fewer if time is short")
    parser.add_argument("--iterations", type=int, default=50)
    args = parser.parse_args()
    if min(args.seconds, args.tokens, args.iterations, *args.batches) <= 0:
        parser.error("--seconds, --batches, --tokens and --iterations must be above 0")
    try:
        device = pick_device(args.device or "cuda")
    except ctgen.CtgenError as error:
        parser.exit(2, f"{error}; to run without a GPU, add --device cpu\n")
    record, agrees = Record(args.output, device), False
    deadline = time.monotonic() + 0.95 * args.seconds  # so that a race that runs a little late still counts
    with time_limit(args.seconds, record):
        agrees = agrees_with_cpu(device, args.tokens, record)
        time_searches(device, args.batches, args.tokens, args.iterations, deadline, record)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
