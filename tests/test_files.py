"""Prompt and training files as people really save them."""

import csv
import gzip
import io
import json
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import openpyxl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ctgen.errors import CtgenError
from ctgen.files.inputs import read_labelled, read_prompts
from ctgen.files.workbook import shown_number

cells = st.text('abé€ ,;"\t\n|<$', min_size=1, max_size=12).map(str.strip).filter(bool) | st.sampled_from(
    ["NA", "007"]
)


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=5),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([["prompt", "target"], [" Prompt", "TARGET "]]),
    st.sampled_from([[], [["My prompts, week 2"], []]]),
)
def test_every_dialect_gives_the_same_prompts(rows, encoding, delimiter, newline, header, title):
    assume(delimiter != "\t" or not any("\t" in "".join(row) and "\n" in "".join(row) for row in rows))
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


def read(name, content, reader=read_prompts):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return reader(Path(name))


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.txt", "prompt\ttarget\nThe film was\tnegative\nIt is\t"),
        ("p.txt", "Week 2\r\nPrompt\tTarget\r\nThe film was\tnegative\r\nIt is\r\n".encode("utf-16")),
        ("p.txt", "prompt,target\nThe film was,negative\nIt is,"),
        ("p.csv", "\ufeffprompt,target\nThe film was,negative\n\ufeffprompt,target\nIt is,\n"),
        ("p.csv", '"My prompts, week 2\nsep=;\nprompt;target\nThe film was;negative\nIt is;\n'),
        ("p.csv", ",prompt,target,words\n0,The film was,negative,3\n1,It is,,2\n,Total,,5\n"),
        (
            "p.json",
            '[\n{"prompt": "The film was", "target": "negative"},\n{"prompt": "It is", "target": NaN}]',
        ),
        ("p.json", '[{"prompt": "The film was", "target": "negative"}, "It is"]'),
    ],
)
def test_every_form_gives_the_same_prompts(name, content):
    assert read(name, content) == [("The film was", "negative"), ("It is", None)]


@pytest.mark.parametrize(
    "name, content, prompts",
    [
        ("p.txt", "Prompt, friendly service\nprompt\n", ["Prompt, friendly service", "prompt"]),
        ("p.txt", "prompt\nWell, then\n", ["Well, then"]),
        ("p.json", '["One\\u0000"]', ["One"]),  # the padding of a database's export
        ("p.txt", "\ufeffOne\n\ufeffTwo\n", ["One", "Two"]),
        (
            "p.txt",
            "„Groß“, «\xa0été\xa0»".encode("cp1252"),
            ["„Groß“, « été »"],
        ),  # in part, it is valid UTF-8
        ("p.csv", "prompt,target\nOne,good\nTotal,good\n", ["One", "Total"]),
    ],
)
def test_a_prompt_that_looks_like_something_else_stays_a_prompt(name, content, prompts):
    assert [prompt for prompt, _ in read(name, content)] == prompts


@pytest.mark.parametrize(
    "prompt, encoding",
    [
        ("Фильм был", "cp1251"),
        ("这部电影很", "gbk"),
        ("この映画は", "shift_jis"),
        ("Le café était", "mac_roman"),
        ("Bu film çok güzeldi ve ışık", "cp1254"),
        ("Le café était", "cp1252"),
        ("I thought that the movie wasn’t", "cp1252"),
    ],
)
def test_an_older_encoding_is_read_and_named(prompt, encoding, capsys):
    table = f"prompt,target\n{prompt},negative\n"
    assert read("p.csv", table) == [(prompt, "negative")] and not capsys.readouterr().err
    assert read("p.csv", table.encode(encoding)) == [(prompt, "negative")]
    named = capsys.readouterr().err.removeprefix("note: p.csv: read as ").partition(";")[0]
    assert prompt.encode(named) == prompt.encode(encoding)


def test_an_accent_far_into_a_file_counts():
    assert read("p.txt", "The film was\n" * 30_000 + "Le café")[-1] == ("Le café", None)


@pytest.mark.parametrize("name", ["p.jsonl.gz", "p.jsonl.txt", "p.txt", "p"])
def test_json_lines_are_read_under_any_name(name):
    content = b'{"prompt": "It is", "text": "A", "label": "good"}\n'
    content = gzip.compress(content) if name.endswith(".gz") else content
    assert read(name, content) == [("It is", None)]
    assert read(name, content, read_labelled) == [("A", "good")]


def test_a_packed_table_is_a_table():
    assert read("p.csv.gz", gzip.compress(b'id,prompt\n1,"Well, then"')) == [("Well, then", None)]


SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Name a fruit."}


@pytest.mark.parametrize(
    "name, content",
    [
        ("p.jsonl", json.dumps([SYSTEM, USER])),
        ("p.json", json.dumps([[SYSTEM, USER]])),
        ("p.jsonl", json.dumps({"system": "Be brief.", "messages": [USER]})),
        ("p.jsonl", json.dumps({"system": "Be brief.", "messages": [SYSTEM, USER]})),
        ("p.jsonl", json.dumps({"System": "Be brief.", "prompt": "Name a fruit."})),
        ("p.csv", "system,prompt\nBe brief.,Name a fruit."),
    ],
)
def test_every_form_gives_the_same_chat(name, content):
    assert read(name, content) == [([SYSTEM, USER], None)]


@given(st.lists(st.integers(1, 10**7), min_size=2, max_size=5), st.sampled_from(["{}", "${:,.2f}", "{:,}"]))
def test_a_last_row_is_left_out_only_if_it_adds_up(cents, shown):
    def prompts(total):
        rows = [f"It is;{shown.format(each / 100)}" for each in cents]
        return read("p.csv", "\n".join(["prompt;price", *rows, f"Total;{shown.format(total / 100)}"]))

    assert len(prompts(sum(cents))) == len(cents)
    assert prompts(2 * sum(cents) + 1000)[-1] == ("Total", None)


def test_quotation_marks_in_a_tsv_file(capsys):
    excel = 'text\tlabel\n"""I loved it,"" she said"\tpos\n"two\nlines"\tneg\n'
    assert read("t.tsv", excel, read_labelled) == [('"I loved it," she said', "pos"), ("two\nlines", "neg")]
    assert not capsys.readouterr().err
    plain = 'text\tlabel\n"I loved it," she said\tpos\n"Great kettle\tneg\n'
    assert read("t.tsv", plain, read_labelled) == [
        ('"I loved it," she said', "pos"),
        ('"Great kettle', "neg"),
    ]
    assert "line 2: the quotation marks" in capsys.readouterr().err
    with pytest.raises(CtgenError, match="line 2: quotation marks join 3 lines"):
        read("t.tsv", 'text\tlabel\n"Great kettle\tpos\nbad one\tneg\nit is 12"\tpos', read_labelled)


def test_a_label_is_one_label_with_or_without_decimals():
    rows = read("t.csv", "text,label\na,1.0\nb,1.0\nc,1\nd,1.5\ne,10\nf,01\n", read_labelled)
    assert [label for _, label in rows] == ["1", "1", "1", "1.5", "10", "01"]


def save_workbook(*rows, shown="General"):
    """`shown` is the format of cell A2."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.active["A2"].number_format = shown
    book.save("p.xlsx")
    return Path("p.xlsx")


@pytest.mark.parametrize(
    "value, shown, text",
    [
        (date(1998, 3, 5), "yyyy-mm-dd", "1998-03-05"),
        (date(1998, 3, 5), "mm-dd-yy", "1998-03-05"),  # the standard date, which differs by country
        (date(1998, 3, 5), "dd/mm/yy", "05/03/98"),
        (date(1998, 3, 5), r"[$-409]dddd,\ mmmm\ d,\ yyyy;@", "Thursday, March 5, 1998"),
        (datetime(1998, 3, 5, 14, 7), "d-mmm h:mm AM/PM", "5-Mar 2:07 PM"),
        (time(9, 5, 3), "hh:mm:ss", "09:05:03"),
        (0.85, "0%", "85%"),
        (0.0725, "0.0%", "7.3%"),
        (501, "00000", "00501"),
        (1250.5, '"$"#,##0.00', "$1,250.50"),
        (-1250.5, "#,##0.00_);[Red](#,##0.00)", "(1,250.50)"),
        (-12, r"0.0#\ [$€-407]", "-12.0 €"),
        (7, '0" rooms"', "7 rooms"),
        (0.1 + 0.2, "General", "0.3"),
        (1234567.0, "0.00E+00", "1234567"),
        (0.5, "# ?/?", "0.5"),
        ("one_x000D_\ntwo", "General", "one\ntwo"),
    ],
)
def test_a_cell_is_read_as_the_sheet_shows_it(value, shown, text):
    assert read_prompts(save_workbook(["prompt"], [value], shown=shown)) == [(text, None)]


@given(st.integers(-(10**12), 10**12))
def test_a_whole_number_keeps_its_digits_in_any_format(number):
    assert shown_number(number, "General") == shown_number(number, "0") == str(number)
    assert shown_number(number, "#,##0.00") == f"{number:,}.00"
    assert shown_number(number / 100, "0%") == f"{number}%"


@pytest.mark.parametrize("value, fault", [("#N/A", "holds the error #N/A"), ("=1+1", "has a formula")])
def test_a_cell_that_shows_no_value_is_an_error_only_where_it_is_needed(value, fault):
    assert read_prompts(save_workbook(["prompt", "remark"], ["a", value])) == [("a", None)]
    with pytest.raises(CtgenError, match=f"cell B2 {fault}"):
        read_prompts(save_workbook(["prompt", "target"], ["a", value]))


def test_a_computed_formula_gives_its_result_even_an_empty_one():
    with zipfile.ZipFile(save_workbook(["prompt", "target"], ["=1+1", "=2+2"])) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"]
    row = '<c r="A2"><f>1+1</f><v>2</v></c><c r="B2" t="str"><f>""</f><v></v></c>'  # as Excel saves it
    parts["xl/worksheets/sheet1.xml"] = (
        sheet[: sheet.index('<c r="A2"')] + row + sheet[sheet.rindex("</row>") :]
    )
    with zipfile.ZipFile("p.xlsx", "w") as book:
        for name, content in parts.items():
            book.writestr(name, content)
    assert read_prompts(Path("p.xlsx")) == [("2", None)]


@given(
    st.sampled_from(["p.csv", "p.tsv", "p.txt", "p.json", "p.xlsx", "p.gz"]),
    st.lists(
        st.sampled_from([b"prompt", b"target", b"Total", *(bytes([x]) for x in b',;\t"\n\r[]{}:1 \xe9\x81')])
    ),
)
def test_any_bytes_give_prompts_or_one_line(name, pieces):
    try:
        assert all(prompt.strip() for prompt, _ in read(name, b"".join(pieces)))
    except CtgenError as error:
        assert name in str(error) and "\n" not in str(error)


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("p.csv", b"start\nhello\n", "header row with the column.*'prompt'"),
        ("p.csv", b"prompt\nwell, then\n", "line 2: more cells"),
        ("p.csv", b'prompt\n"never closed\nmore\n', "line 2: check the quotation"),
        ("p.csv", b"prompt,Prompt\na,b\n", "two columns"),
        ("p.csv", b"prompt,target\n,good\n", "line 2: the prompt is empty"),
        ("p.jsonl", b'{"prompt": "a"}\n[1]\n', "line 2: a prompt must be text, or messages"),
        ("p.csv", b"prompt,target\na,b\ntarget,prompt\nc,d\n", "line 3: the header comes again"),
        ("p.json", b'{"prompt": {"0": "a"}}', "'prompt' must be text"),
        ("p.json", b'{"prompt": "a", "prompt": "b"}', "'prompt' comes twice"),
        ("p.json", b'["a", "\\ud83d"]', "item 2: the text is not valid Unicode"),
        ("p.json", json.dumps({"system": "No.", "messages": [SYSTEM]}).encode(), "and a system message"),
        ("p.csv", b'"prompt,target"\n"a,b"', "each in a cell of its own"),
        ("p.txt", b"", "no prompts"),
        ("p.txt", b"\n \n", "no prompts"),
        ("p.txt", b"\x00\x01\x02", "known encoding"),
        ("p.xlsx", b"not a workbook", "as a workbook"),
    ],
)
def test_a_broken_file_gets_a_message_with_its_line(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(CtgenError, match=message):
        read_prompts(Path(name))
