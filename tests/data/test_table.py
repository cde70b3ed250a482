import csv
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.making import class_folders
from timm_sattn import SattnError
from timm_sattn.data.sources import open_dataset

CLEAN = "path,label,split\nx/a b.png,café,train\nx/c.png,F/A-18,test\n"


def read(folder, content):
    (folder / "list.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    splits = open_dataset(folder / "list.csv").splits
    return [(split, s.source, s.label) for split, samples in splits.items() for s in samples]


def test_a_csv_equals_the_folders(data, tmp_path):
    folders = open_dataset(data).splits
    expected = [(split, s.source, s.label) for split, samples in folders.items() for s in samples]
    rows = "".join(f"{label},{split},{path}\n" for split, path, label in reversed(expected))
    assert read(tmp_path, f"label,split,path\n{rows}") == expected


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("café", "\u200bcafé\0"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "\n,,\n" + CLEAN,
        CLEAN.replace("x/", ".\\x\\"),
        CLEAN.replace("path,label,split", '"File Name","Class","Split"').replace("train", "Train"),
        CLEAN + "x/c.png,F/A-18,test",
        unicodedata.normalize("NFD", CLEAN),
    ],
)
def test_as_people_and_spreadsheets_save_it(tmp_path, content):
    assert read(tmp_path, content) == [
        ("train", tmp_path / "x/a b.png", "café"),
        ("test", tmp_path / "x/c.png", "F/A-18"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("", "header"),
        ("My photos\n" + CLEAN, "header"),
        (CLEAN.partition("\n")[2], "no 'path' column"),
        ("path,label\n", "lists no images"),
        ("file,image,label\na,b,c", "several path columns"),
        (CLEAN + "y.png,Café,train", "the labels 'Café' and 'café'"),
        (b"PK\x03\x04\xff", "a zip archive"),
        (b"PK\x03\x04\xff[Content_Types].xml", "an Excel workbook"),
        (b"PAR1\xff", "a Parquet file"),
        ("path,label,split,stage\na,x,train,test", "'split', 'stage' give different splits"),
        ("path,label,partition\na,x,0", "unknown split '0' in the column 'partition'"),
        ("path,label,use\na,x,train\nb,x,test\nc,x,spare", "line 4: unknown split 'spare'"),
        ("path,label,is_valid\na,x,maybe", "is_valid is 'maybe'"),
        (
            "path,label,split,group\na,x,train,1\nb,x,test,1\nc,x,test,2",
            r"divide the groups '1' \(train, test",
        ),
        (CLEAN + "y.png,,train", "line 4 has no label"),
        (CLEAN + "y.png,a,dev", "line 4: unknown split 'dev'"),
        (CLEAN + "y.png,a,train,b", "line 4 has more cells"),
        (CLEAN + 'y.png,"a,train\nz.png,a,train', "quote"),
        (CLEAN + "x/c.png,other,test", "line 4 calls x/c.png 'other', but line 3"),
    ],
)
def test_an_unclear_file_names_its_cause(tmp_path, content, cause):
    with pytest.raises(SattnError, match=cause):
        read(tmp_path, content)


def test_a_path_is_found_in_either_unicode_form(tmp_path):
    class_folders(tmp_path, [unicodedata.normalize("NFD", "café")], 1)
    for cell in ("café/0.png", "café/0"):
        assert read(tmp_path, f"path,label\n{cell},a")[0][1].is_file()


@given(st.text("a1 ,;\"'=\n犬", min_size=1).map(str.strip).filter(bool), st.sampled_from(",;\t"))
def test_any_label_survives(tmp_path_factory, label, delimiter):
    file = tmp_path_factory.mktemp("csv") / "list.csv"
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=delimiter).writerows([["path", "label"], ["a.png", label]])
    assert open_dataset(file).classes == [label]


@pytest.mark.parametrize(
    ("title", "cells", "splits"),
    [
        ("partition", ("train", "test"), ["train", "test"]),
        ("phase", ("Training", "Validation"), ["train", "val"]),
        ("any name", ("train_set", "test_set"), ["train", "test"]),
        ("is_valid", ("False", "TRUE"), ["train", "val"]),
        ("is_training_image", ("1", "0"), ["train", "test"]),
        ("phase", ("solid", "liquid"), ["train", "train"]),
        ("vehicle", ("bus", "train"), ["train", "train"]),
    ],
)
def test_no_column_of_splits_is_passed_over(tmp_path, title, cells, splits):
    rows = read(tmp_path, f"path,label,{title}\na,x,{cells[0]}\nb,x,{cells[1]}")
    assert [split for split, *_ in rows] == splits


def test_a_repeated_row_is_counted(tmp_path):
    read(tmp_path, CLEAN + "x/c.png,F/A-18,test")
    assert "Repeated rows, used once: 1 (x/c.png)" in open_dataset(tmp_path / "list.csv").summary()


def test_groups_come_from_a_column_or_from_the_path(tmp_path):
    def groups(**options):
        return "".join(s.group or "-" for s in open_dataset(tmp_path / "list.csv", **options).train)

    (tmp_path / "p1_a").touch()
    rows = "p1_a,cat,pet,x\np2_a,cat,pet,y\np1_b,dog,pet,y\np3_a,fox,wild,z"
    read(tmp_path, f"path,label,group,Site\n{rows}")
    assert (groups(), groups(group="site"), groups(group=r"p(\d)_")) == ("----", "xyyz", "1213")
    assert open_dataset(tmp_path / "list.csv").levels["group"]["fox"] == "wild"
    read(tmp_path, f"path,label,kind,group\n{rows}")
    assert groups() == "xyyz"
    for wrong in ("patient", "p("):
        with pytest.raises(SattnError, match="is no column"):
            groups(group=wrong)
