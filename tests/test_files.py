"""Prompt and training files as people really save them."""

import csv
import io
import json
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctgen.errors import CtgenError
from ctgen.files.inputs import read_labelled, read_prompts

cells = st.text('abé€ ,;"\t\n|<$', min_size=1, max_size=12).map(str.strip).filter(bool) | st.sampled_from(
    ["NA", "007"]
)


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([["prompt", "target"], [" Prompt", "TARGET "]]),
    st.sampled_from([[], [["My prompts, week 2"], []]]),
)
def test_every_dialect_gives_the_same_prompts(rows, encoding, delimiter, newline, header, title):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(
        [*title, header, [], *rows, ["", ""]]
    )
    Path("p.csv").write_bytes(text.getvalue().encode(encoding))
    assert read_prompts(Path("p.csv")) == rows


@given(st.lists(cells, min_size=1, max_size=5))
def test_json_lines_give_their_prompts(prompts):
    Path("p.jsonl").write_text("\n\n".join(json.dumps({"Prompt": p}) for p in prompts), encoding="utf-8")
    assert read_prompts(Path("p.jsonl")) == [(prompt, None) for prompt in prompts]


def test_a_text_file_has_one_prompt_a_line():
    Path("p.txt").write_bytes("Café, then\r\n\r\n007\r\n".encode("utf-16"))
    assert read_prompts(Path("p.txt")) == [("Café, then", None), ("007", None)]


def test_a_table_pasted_from_a_chat():
    Path("p.csv").write_text("```csv\nprompt\nThe\xa0cafe\u0301\n```\n", encoding="utf-8")
    assert read_prompts(Path("p.csv")) == [("The café", None)]


def test_a_workbook_with_a_title_numbers_and_mixed_case():
    book = openpyxl.Workbook()
    for row in (["Survey"], [], ["Label", "Text"], [1.0, "NA"], ["Yes", "007"], ["yes", 12], ["Yes", "x"]):
        book.active.append(row)
    book.save("t.xlsx")
    assert read_labelled(Path("t.xlsx")) == [("NA", "1"), ("007", "Yes"), ("12", "Yes"), ("x", "Yes")]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("p.csv", b"start\nhello\n", "header row with the column.*'prompt'"),
        ("p.csv", b"prompt\nwell, then\n", "line 2: more cells"),
        ("p.csv", b'prompt\n"never closed\nmore\n', "line 2: check the quotation"),
        ("p.csv", b"prompt,Prompt\na,b\n", "two columns"),
        ("p.csv", b"prompt,target\n,good\n", "line 2: the prompt is empty"),
        ("p.jsonl", b'{"prompt": "a"}\n[1]\n', "line 2: expected one JSON object"),
        ("p.txt", b"\n \n", "no prompts"),
        ("p.txt", b"\x00\x01\x02", "known encoding"),
        ("p.xlsx", b"not a workbook", "as a workbook"),
    ],
)
def test_a_broken_file_gets_a_message_with_its_line(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(CtgenError, match=message):
        read_prompts(Path(name))
