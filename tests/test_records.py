"""Reading records: a user's own, WebNLG and ToTTo. Every example here is invented."""

import csv
import gzip
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctgen
from ctgen.plangen.records import Slot
from ctgen.plangen.sources import read_split

TRIPLES = [["Kite Inn", "area", "Old Town, Malmö"], ["Kite Inn", "rooms", "007"]]
SLOTS = tuple(Slot(*triple) for triple in TRIPLES)
XML = """<?xml version="1.0" encoding="utf-8"?><benchmark><entries><entry category="Artist" eid="Id1">
<originaltripleset><otriple>x | y | z</otriple></originaltripleset><modifiedtripleset>
<mtriple>Kite Inn | area | Old Town, Malmö</mtriple>
<mtriple>Kite Inn | rooms | 007</mtriple></modifiedtripleset>
<lex lid="Id1">First text.</lex>
<lex><sortedtripleset><sentence><striple>Kite Inn | rooms | 007</striple></sentence><sentence>
<striple>Kite Inn | area | Old Town, Malmö</striple></sentence></sortedtripleset>
<text>Second text.</text></lex>
</entry></entries></benchmark>"""


def cell(value, header=False, columns=1, rows=1):
    return {"value": value, "is_header": header, "column_span": columns, "row_span": rows}


def totto(team="Reds", year="1990"):
    return {
        "table": [
            [cell("Year", True, rows=2), cell("Club", True, columns=2)],
            [cell("Team", True), cell("Goals", True)],
            [cell(year, rows=2), cell(team), cell("4")],
            [cell("Blues"), cell("9")],
        ],
        "table_page_title": "Kim Vale",
        "table_section_title": "Career",
        "highlighted_cells": [[2, 0], [2, 1], [3, 1]],
        "sentence_annotations": [
            {"final_sentence": f"In {year} Kim Vale left the {team} and scored 9 goals."}
        ],
    }


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ctgen.read_records(name)


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.json", '{\n"area": "Old Town, Malmö",\n "Name": "Kite Inn", "rooms": "007", "pool": null}'),
        ("a.json", '[{"hotel": "Kite Inn", "area": "Old Town, Malmö", "rooms": ["007"]}]'.encode("utf-16")),
        ("a.json", json.dumps(TRIPLES)),
        ("a.json", json.dumps([TRIPLES])),
        ("a.json", json.dumps({"triples": [" | ".join(triple) for triple in TRIPLES]})),
        (
            "a.json",
            json.dumps([dict(zip(("Subject", "predicate", "object"), t, strict=True)) for t in TRIPLES]),
        ),
        ("a.jsonl", "\n".join(map(json.dumps, TRIPLES))),
        ("a.jsonl.gz", gzip.compress(json.dumps({"triples": TRIPLES}).encode(), mtime=0)),
        ("a.txt", "Kite Inn | area | Old Town, Malmö\r\nKite Inn|rooms|007\n\n"),
        ("a.csv", '\ufeffname,area,rooms,\nKite Inn,"Old Town, Malmö",007,\n'),
        (
            "a.csv",
            "Our hotels\r\n\r\nname ; area;rooms\r\nKite Inn;Old Town, Malmö;007\r\n;;\r\n".encode("cp1252"),
        ),
        ("a.tsv", "subject\tpredicate\tobject\n" + "\n".join(map("\t".join, TRIPLES))),
        ("a.xml", XML),
        ("a.csv", 'mr,ref\n"name[Kite Inn], area[Old Town, Malmö], rooms[007]",A text.\n'),
        ("a.jsonl", '{"meaning_representation": "area[Old Town, Malmö], name[Kite Inn], rooms[007]"}'),
        ("a.json", '{"hotels": [{"name": "Kite Inn", "area": "Old Town, Malmö", "rooms": "007"}]}'),
        ("a.csv", 'Hotels, 2024\nname,area,rooms\nKite Inn,"Old Town, Malmö",007\n'),
        ("a.csv", 'Hotels, by area, 2024\nname,area,rooms\nKite Inn,"Old Town, Malmö",007\n'),
        ("a.csv", ',Hotel,area,rooms\n0,Kite Inn,"Old Town, Malmö",007\n'),
        ("a.csv", 'Unnamed: 0,Hotel,area,rooms\n31,Kite Inn,"Old Town, Malmö",007\n'),
        ("a.csv", ',area,rooms\nKite Inn,"Old Town, Malmö",007\nTotal,,7\n'),
        ("a.txt", "name\tarea\trooms\nKite Inn\tOld Town, Malmö\t007\n"),
    ],
)
def test_every_form_gives_the_same_record(name, content):
    assert [record.slots for record in read(name, content)] == [SLOTS]


HOTELS = [{"name": "Kite Inn", "city": "Oslo"}, {"name": "Old Mill", "city": "Paris"}]
FACTS = [(("Kite Inn", "city", "Oslo"),), (("Old Mill", "city", "Paris"),)]


def test_a_list_of_records_may_be_wrapped():
    assert [record.slots for record in read("a.json", json.dumps({"hotels": HOTELS}))] == FACTS


@pytest.mark.parametrize(
    "content",
    [
        *(pd.DataFrame(HOTELS).to_json(orient=way) for way in ("columns", "index", "split", "table")),
        json.dumps(pd.DataFrame(HOTELS).to_dict("list")),
        json.dumps({"Kite Inn": {"city": "Oslo"}, "Old Mill": {"city": "Paris"}}),
        json.dumps({"count": 2, "hotels": HOTELS}),
    ],
)
def test_several_records_are_never_merged_into_one(content):
    with pytest.raises(ctgen.CtgenError, match="a.json, line 1: .* several records"):
        read("a.json", content)
    with pytest.raises(ctgen.CtgenError, match="several records"):
        ctgen.as_record(json.loads(content))


@pytest.mark.parametrize(
    "fields, facts",
    [
        ({"name": "Kite Group", "hotels": HOTELS}, 4),
        ({"hotel": {"name": "Kite Group", "city": "Oslo"}, "address": {"street": "Bay Road"}}, 2),
        ({"firm": "Kite Group", "rooms": [{"beds": 1}, {"beds": 2}]}, 2),
    ],
)
def test_one_record_may_have_objects_inside(fields, facts):
    [record] = read("a.json", json.dumps(fields))
    assert [slot.subject for slot in record.slots] == ["Kite Group"] * facts


@pytest.mark.parametrize(
    "content, records, note",
    [
        ("name,city\nKite Inn,Oslo\nOld Mill,Paris\n", FACTS, ""),
        ("Hotels, 2024\nname,city\nKite Inn,Oslo", FACTS[:1], "line 2 is taken as the header"),
        ("Hotels, 2024\nhotel;city\nKite Inn;Oslo", FACTS[:1], "line 2 is taken as the header"),
        ("name,city\nKite Inn,Oslo\nOld Mill,Paris\nTotal,2", FACTS, "line 4: left out as a row of totals"),
        ("name,city\nKite Inn,Oslo\nTotal,Paris", [FACTS[0], (("Total", "city", "Paris"),)], ""),
        (",guests,rooms\n2024,9,", [(("2024", "guests", "9"),)], "line 1 is taken as the header"),
    ],
)
def test_a_doubtful_reading_comes_with_a_note(content, records, note, capsys):
    assert [record.slots for record in read("a.csv", content)] == records
    notes = capsys.readouterr().err
    assert note in notes and bool(notes) == bool(note)


def test_the_firm_total_is_a_record():
    records = read("a.csv", "name,country,founded\nShell,Britain,1907\nTotal,France,1924")
    assert records[1].slots == (("Total", "country", "France"), ("Total", "founded", "1924"))
    assert len(read("a.csv", "name,founded\nShell,1907\nBP,1909\nTotal,1924")) == 3


def test_a_record_that_alone_has_no_name_comes_with_a_note(capsys):
    records = read("a.json", json.dumps([*HOTELS, {"city": "Rome", "rooms": 7}]))
    assert records[2].slots == (("Rome", "rooms", "7"),) and "item 3: unlike" in capsys.readouterr().err


def test_a_workbook_may_end_in_a_total_that_was_never_computed_but_no_fact_may_be_an_error():
    book = openpyxl.Workbook()
    for row in (["name", "full"], ["Kite Inn", 0.85], ["Total", "=SUM(B2:B2)"]):
        book.active.append(row)
    book.active["B2"].number_format = "0%"
    book.save("a.xlsx")
    assert [record.slots for record in ctgen.read_records("a.xlsx")] == [(("Kite Inn", "full", "85%"),)]
    book.active["B2"] = "#DIV/0!"
    book.save("a.xlsx")
    with pytest.raises(ctgen.CtgenError, match="cell B2 holds the error #DIV/0!"):
        ctgen.read_records("a.xlsx")


keys = st.sampled_from(["name", "city", "triples", "subject", "predicate", "object", "highlighted_cells", ""])
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(["", "a", "a | b | c"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
)


@given(values)
def test_any_json_gives_whole_facts_or_one_line(value):
    try:
        assert all(
            record.slots and all(map(all, record.slots)) for record in read("a.json", json.dumps(value))
        )
    except ctgen.CtgenError as error:
        assert "a.json" in str(error) and "\n" not in str(error)


def test_a_workbook_has_a_record_a_row():
    book = openpyxl.Workbook()
    for row in (["Hotels"], ["name", "rooms", "area"], ["Kite Inn", 7.0, None], ["Fox", "NA", "Bay"]):
        book.active.append(row)
    book.save("a.xlsx")
    assert [[slot.value for slot in r.slots] for r in ctgen.read_records("a.xlsx")] == [["7"], ["NA", "Bay"]]


@given(
    st.lists(
        st.lists(st.text('ab,;"|é 0', min_size=1).filter(str.strip), min_size=3, max_size=3),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(",;\t"),
)
def test_any_table_that_csv_writes_is_read_back(tmp_path_factory, rows, delimiter):
    with (path := tmp_path_factory.mktemp("csv") / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["name", "x", "y"], *rows])
    found = [[r.slots[0].subject, *(slot.value for slot in r.slots)] for r in ctgen.read_records(path)]
    assert found == [[" ".join(text.split()) for text in row] for row in rows]


def test_values_keep_their_spelling():
    [record] = read(
        "a.json", '{"name": "A", "price": 1.50, "open": false, "at": {"city": "B"}, "tags": ["x", 0]}'
    )
    assert list(zip(record.keys, [slot.value for slot in record.slots], strict=True)) == [
        ("price", "1.50"),
        ("open", "no"),
        ("at_city", "B"),
        ("tags", "x"),
        ("tags#2", "0"),
    ]


def test_webnlg_keeps_its_references_and_plans_and_is_found_in_its_own_layout(monkeypatch, tmp_path):
    with pytest.raises(ctgen.CtgenError, match="CTGEN_DATA_DIR"):
        read_split("webnlg", "validation")
    Path("webnlg/dev/2triples").mkdir(parents=True)
    Path("webnlg/dev/2triples/Artist.xml").write_text(XML, encoding="utf-8")
    monkeypatch.setenv("CTGEN_DATA_DIR", str(tmp_path))
    row = {
        "triples": TRIPLES,
        "references": ["First text.", "Second text."],
        "plans": [None, [[1], [0]]],
        "seen": False,
    }
    [record] = read_split("webnlg", "validation")
    assert record == ctgen.as_record(row) and record.annotated == (None, (1, 0)) and not record.seen


def test_a_totto_cell_gets_the_header_of_its_own_column():
    [record] = read("a.jsonl", json.dumps(totto()))
    assert record.keys == ["page_title", "section_title", "Year", "Team", "Goals"]
    assert [slot.value for slot in record.slots[2:]] == ["1990", "Reds", "9"] and len(record.references) == 1


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.json", "", "no records"),
        ("a.json", "[]", "no records"),
        ("a.json", '{"name": "A",\n "x": }', "line 2 is not valid JSON"),
        ("a.json", '{"name": "A"}', "two fields"),
        ("a.json", '{"name": "A", "x": 1, "x": 2}', "'x' comes twice"),
        ("a.json", "7", "not int"),
        ("a.json", '[["a", "b"]]', "a triple needs"),
        ("a.json", '{"triples": []}', "at least one triple"),
        ("a.json", json.dumps({**totto(), "highlighted_cells": [[9, 9]]}), r"\[9, 9\] is not in"),
        ("a.json", '{"highlighted_cells": []}', "ToTTo: it has no 'table'"),
        ("a.jsonl", '{"a": 1, "b": 2}\n\n{"a": 1}', "line 3"),
        ("a.jsonl.gz", "plain", "cannot read"),
        ("a.xml", "<benchmark><entry>", "cannot read"),
        ("a.txt", "just a sentence", "a triple needs"),
        ("a.txt", "Kite Inn\tcity\tOslo\nKite Inn\trooms\t7", "a triple needs"),
        ("a.csv", "name\nA", "two columns"),
        ("a.csv", "name,x\n", "no records"),
        ("a.csv", "name,x\nA,1\nB,2,3", "line 3: more cells"),
        ("a.csv", 'name,x\nA,"1', "quotation"),
        ("a.csv", "name,x,y\n,1,2", "line 2: the name is empty"),
        ("a.csv", "x,y,name\n1,2", "line 2: the name is empty"),
        ("a.csv", 'mr,ref\n"eatType[pub], area[Bay]",A text.', "line 2: the name is empty"),
        ("a.ods", "", "save it as"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(name, content, message):
    with pytest.raises(ctgen.CtgenError, match=message) as error:
        read(name, content)
    assert name in str(error.value)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_a_blank_line_parts_records_and_a_stray_bar_is_never_a_value(end, tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes(end.join(["a | b | c |", "", "| d | e | f |"]).encode())
    assert [record.slots for record in ctgen.read_records(path)] == [(("a", "b", "c"),), (("d", "e", "f"),)]
    path.write_text("a | b | c | d")
    with pytest.raises(ctgen.CtgenError, match="line 1: a triple needs"):
        ctgen.read_records(path)
