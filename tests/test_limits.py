"""Input that is too large is refused at once. `pytest -s tests/test_limits.py` prints how long each takes."""

import gzip
import itertools
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import ctgen
from ctgen.files import limits
from ctgen.files.inputs import read_labelled, read_prompts
from tests import tiny

MB = 10**6
# The command line, under a cap of 4 GB on its address space. It prints its processor time and peak memory.
CAPPED = """
import re, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9, 4 * 10**9))
from ctgen.cli import main
status = main(sys.argv[1:])
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def zipped(content):
    with zipfile.ZipFile("packed", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("xl/worksheets/sheet1.xml", content)
    return Path("packed").read_bytes()


def nested(depth):
    return b'{"name": "A", "prompt": "a", "text": "b", "x": ' + b"[" * depth + b"1" + b"]" * depth + b"}"


GENERATE, CHARACTERS, DEPTH = "generate --prompts", "131,072 characters", "50 levels of nesting"
CASES = {
    "a prompt of 200 MB": (f"{GENERATE} p.txt", lambda: b"a " * 100 * MB, "100 MB"),
    "a prompt of 50 MB": (f"{GENERATE} p.txt", lambda: b"a " * 25 * MB, CHARACTERS),
    "4.5 million prompts": (f"{GENERATE} p.txt", lambda: b"The film was\n" * 4_500_000, "1,000,000 lines"),
    "4.5 million in a list": (
        f"{GENERATE} p.json",
        lambda: b"[" + b'"a",' * 4_500_000 + b'"a"]',
        "1,000,000 items",
    ),
    "a cell of 200,000": (f"{GENERATE} p.csv", lambda: b"prompt\n" + b"a" * 200_000, CHARACTERS),
    "a quoted cell of 200,000": (
        f"{GENERATE} p.csv",
        lambda: b'prompt\n"' + b"a\n" * 100_000 + b'"',
        CHARACTERS,
    ),
    "a TSV cell of 200,000": ("describe a.tsv", lambda: b"name\tx\nA\t" + b"a" * 200_000, CHARACTERS),
    "a workbook of 200 MB": (f"{GENERATE} p.xlsx", lambda: zipped(b" " * 200 * MB), "100 MB"),
    "gzipped records of 200 MB": ("describe a.jsonl.gz", lambda: gzip.compress(b" " * 200 * MB, 1), "100 MB"),
    "a record of 50 MB": (
        "describe a.json",
        lambda: b'{"name": "A", "x": "' + b"a" * 50 * MB + b'"}',
        CHARACTERS,
    ),
    "records 500 deep": ("describe a.json", lambda: nested(500), DEPTH),
    "records 2,000 deep": ("describe a.json", lambda: nested(2000), DEPTH),
    "prompts 2,000 deep": (f"{GENERATE} p.jsonl", lambda: nested(2000), DEPTH),
    "results 2,000 deep": ("evaluate r.jsonl", lambda: nested(2000), DEPTH),
    "training texts of 200 MB": ("train t.csv", lambda: b"a,b\n" * 50 * MB, "100 MB"),
    "a billion beams": ("describe --beams 1000000000 a.json", lambda: nested(1), "256 beams"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
@pytest.mark.parametrize("case", CASES)
def test_a_refusal_states_the_limit_within_two_seconds_and_four_gigabytes(case, monkeypatch):
    command, content, limit = CASES[case]
    file = Path(command.split()[-1])
    file.write_bytes(content())
    monkeypatch.setenv("PYTHONPATH", str(Path(ctgen.__file__).parents[1]))
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", CAPPED, *command.split()], capture_output=True, text=True)
    elapsed = time.perf_counter() - start
    file.unlink()
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and f"limit of {limit}" in done.stderr
    seconds, kilobytes = map(float, done.stdout.split())
    print(f"\n{case}: {seconds:.2f} s of processor time, {elapsed:.2f} s in all, {kilobytes / 1000:.0f} MB")
    assert seconds < 2  # and not the time on the clock, which depends on what else is running


def test_input_at_the_limits_is_read():
    longest = "a" * limits.CHARACTERS
    for name, content in (("p.txt", longest), ("p.csv", f"prompt\n{longest}"), ("p.json", f'["{longest}"]')):
        Path(name).write_text(content)
        assert read_prompts(Path(name)) == [(longest, None)]
    Path("a.json").write_bytes(nested(limits.DEPTH - 1))
    assert ctgen.read_records("a.json")[0].slots[-1] == ("A", "x", "1")


def test_a_training_text_has_the_same_limit():
    Path("t.jsonl").write_text(f'{{"text": "{"a" * 200_000}", "label": 1}}')
    with pytest.raises(ctgen.CtgenError, match=f"line 1: the text passes the limit of {CHARACTERS}"):
        read_labelled(Path("t.jsonl"))


@pytest.mark.parametrize(
    "prompts, limit", [(["a", "a " * 100_000], CHARACTERS), (itertools.repeat("a"), "1,000,000 prompts")]
)
def test_prompts_from_python_are_refused_before_the_tokenizer_sees_them(prompts, limit, monkeypatch):
    lm, seen = tiny.lm(), []
    monkeypatch.setattr(lm, "encode", lambda text: seen.append(text) or [2])
    with pytest.raises(ctgen.CtgenError, match=f"limit of {limit}"):
        ctgen.generate(lm, None, prompts, method=ctgen.Sample())
    assert seen in ([], ["a"])


def test_records_and_beams_from_python_are_refused_before_a_model_loads():
    endless = {"name": "A"}
    endless["parts"] = [endless, endless]
    with pytest.raises(ctgen.CtgenError, match=DEPTH):
        ctgen.as_record(endless)
    with pytest.raises(ctgen.CtgenError, match="256 beams"):
        ctgen.PlanGen(beams=10**9)
    models = ctgen.PlanGen(device="cpu")
    with pytest.raises(ctgen.CtgenError, match=CHARACTERS):
        models.describe({"name": "A", "tags": ["a"] * 100_000})
    assert not {"planner", "generator"} & set(vars(models))
