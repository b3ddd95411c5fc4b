"""Each data set's loader, on files in its publisher's own layout. Every text here is invented."""

import gzip
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import ctgen
from ctgen.plangen.sources import read_split
from ctgen.tasks.catalogue import TEXT_DATA
from ctgen.training.corpus import Example
from ctgen.training.sources import read_source

# Each repository's folder of Parquet files, two rows of it, and what they should give.
HUB = {
    "emotion": (
        "split",
        {"text": ["so  glad", "oh"], "label": [1, 5]},
        [Example("so glad", "joy"), Example("oh", "surprise")],
    ),
    "amazon": (
        "amazon_polarity",
        {"label": [1, 0], "title": ["Fine", "No"], "content": ["It boils.", "It leaks."]},
        [Example("Fine\nIt boils.", "positive", "Fine"), Example("No\nIt leaks.", "negative", "No")],
    ),
    "ag_news": (
        "data",
        {"text": ["Oslo #39;s\\port", "A chip"], "label": [2, 3]},
        [Example("Oslo's port", "business"), Example("A chip", "sci/tech")],
    ),
}


@pytest.fixture(autouse=True)
def data_folder(own_folders, monkeypatch):
    Path("data").mkdir()
    monkeypatch.setenv("CTGEN_DATA_DIR", "data")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """`datasets` takes a folder named like a repository for that repository, so it needs no network."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")

    def publish(name):
        folder, columns, _ = HUB[name]
        for split in ("train", "test"):
            path = write(f"{TEXT_DATA[name].hub}/{folder}/{split}-00000-of-00001.parquet", "")
            pd.DataFrame(columns).to_parquet(path)

    return publish


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def write_cls(root):
    """cls-acl10-unprocessed.tar.gz, unpacked. Each review says where it lies."""
    for language in ("de", "en", "fr", "jp"):
        for name in ("books/train", "books/test", "books/unlabeled", "dvd/train"):
            items = "".join(
                f"<item><rating>{stars}.0</rating><url>u</url><text>{language} {name}\nété</text>"
                "<title>t</title><summary>s</summary></item>\n\n"
                for stars in (2, 4)
            )
            xml = f'<?xml version="1.0" encoding="utf-8"?>\n<items>{items}</items>'
            write(f"{root}/cls-acl10-unprocessed/{language}/{name}.review", xml)


def webnlg_xml(*categories):
    entries = "".join(
        f'<entry category="{category}" eid="Id{i}" size="1"><modifiedtripleset>'
        f"<mtriple>{category} | city | Oslo</mtriple></modifiedtripleset>"
        f'<lex comment="good" lid="Id1">{category} is in Oslo.</lex></entry>'
        for i, category in enumerate(categories, 1)
    )
    return f"<benchmark><entries>{entries}</entries></benchmark>"


@pytest.mark.parametrize("name", HUB)
def test_the_hub_serves_a_set_that_the_folder_lacks(hub, name):
    hub(name)
    write_cls("data/cls_fr")
    assert read_source(name, 10) == HUB[name][2] * 2
    assert read_source(name, 1) == HUB[name][2][:1] * 2


def test_the_folder_comes_before_the_hub_and_is_never_passed_over(hub, monkeypatch):
    hub("emotion")
    write("data/emotion/train.csv", "text,label\nmine,fear")
    with pytest.raises(ctgen.CtgenError, match=r"\*\.jsonl\.gz files .* folder 'emotion'"):
        read_source("emotion", 10)
    write("data/emotion/train.jsonl.gz", '{"text": "mine", "label": 4}\n{"text": "too", "label": "Joy"}\n')
    assert read_source("emotion", 10) == [Example("mine", "fear"), Example("too", "joy")]
    monkeypatch.setenv("CTGEN_DATA_DIR", "dtaa")
    with pytest.raises(ctgen.CtgenError, match="'dtaa', which is not a folder"):
        read_source("emotion", 10)
    monkeypatch.delenv("CTGEN_DATA_DIR")
    assert read_source("emotion", 10) == HUB["emotion"][2] * 2


@pytest.mark.parametrize("label", ["-1", "6", "null"])
def test_a_label_that_the_set_does_not_have_is_refused(label):
    write("data/emotion/test.jsonl.gz", f'{{"text": "a", "label": {label}}}')
    with pytest.raises(ctgen.CtgenError, match=r"test\.jsonl\.gz: the label .* from 0 to 5"):
        read_source("emotion", 10)


@pytest.mark.parametrize("part", ["", "cls-acl10-unprocessed/fr"])
def test_cls_gives_the_labelled_french_reviews_of_its_archive(part):
    write_cls("unpacked")
    shutil.copytree(Path("unpacked", part), "data/cls_fr")
    assert read_source("cls", 1) == [
        Example(f"fr {name} été", label)
        for name in ("books/test", "books/train", "dvd/train")
        for label in ("negative", "positive")
    ]


@pytest.mark.parametrize(
    "name, download, folder",
    [
        ("cls", "zenodo.org/record/3251672/files/cls-acl10-unprocessed.tar.gz", "cls_fr"),
        ("webnlg", "webnlg_challenge_2017", "webnlg"),
        ("totto", "totto_data.zip", "totto"),
    ],
)
def test_a_set_that_the_hub_cannot_serve_names_its_download(command, monkeypatch, name, download, folder):
    monkeypatch.delenv("CTGEN_DATA_DIR")
    status, _, err = command("train", name, "--output", "mine")
    assert (status, err.count("\n")) == (2, 1) and not Path("mine").exists()
    assert download in err and f"folder '{folder}'" in err and "CTGEN_DATA_DIR" in err
    assert download in Path(__file__).parents[1].joinpath("docs/training.md").read_text(encoding="utf-8")


def test_webnlg_gives_each_record_of_the_challenge_once():
    for split in ("train", "dev"):
        write(f"data/webnlg/{split}/1triples/Airport.xml", webnlg_xml("Airport"))
        write(f"data/webnlg/{split}/2triples/Food.xml", webnlg_xml("Food"))
    write("data/webnlg/test/testdata_with_lex.xml", webnlg_xml("Building", "Artist"))
    write("data/webnlg/test/testdata_unseen_with_lex.xml", webnlg_xml("Artist"))
    for split in ("train", "validation"):
        assert [record.slots[0].subject for record in read_split("webnlg", split)] == ["Airport", "Food"]
    assert [(record.references, record.seen) for record in read_split("webnlg", "test")] == [
        (("Building is in Oslo.",), True),
        (("Artist is in Oslo.",), False),
    ]


def test_the_enriched_webnlg_has_its_test_records_in_folders_by_size():
    for size in (1, 2):
        write(f"data/webnlg_enriched/test/{size}triples/Artist.xml", webnlg_xml("Artist"))
    assert len(read_split("webnlg_enriched", "test")) == 2


@pytest.mark.parametrize("folder", ["data/totto", "data/totto/totto_data"])
def test_totto_is_read_from_its_archive(folder):
    cell = {"value": "1990", "is_header": False, "column_span": 1, "row_span": 1}
    table = {"table": [[cell]], "table_page_title": "Kim Vale", "highlighted_cells": [[0, 0]]}
    write(f"{folder}/unlabeled_totto_test_data.jsonl", json.dumps(table))
    for split in ("train", "dev"):
        row = {**table, "sentence_annotations": [{"final_sentence": split}]}
        write(f"{folder}/totto_{split}_data.jsonl", json.dumps(row))
    found = [record.references for split in ("train", "validation") for record in read_split("totto", split)]
    assert found == [("train",), ("dev",)]
