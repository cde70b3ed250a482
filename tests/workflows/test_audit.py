import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import timm_sattn
from tests.making import class_folders, command, write_table

SMALL = {"model": "resnet18", "img_size": 32}


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    root = tmp_path_factory.mktemp("audit") / "messy"
    class_folders(root / "train", ["red", "<i>green", "=blue"], 25, size=(64, 64))
    class_folders(root / "test", ["red", "<i>green", "=blue"], 4, seed=1, size=(64, 64))
    (root / "train/red/0.png").rename(root / "train/=blue/wrong.png")
    Image.open(root / "train/red/1.png").save(root / "test/red/again.jpg", quality=90)
    shutil.copy(root / "train/red/2.png", root / "train/red/twin.png")
    board = np.indices((64, 64)).sum(0) // 4 % 2 * 255
    Image.fromarray(board.astype(np.uint8)).save(root / "train/red/stripes.png")
    return root


def names(findings, kind):
    return [finding.sample.name for finding in findings if finding.kind == kind]


@pytest.mark.parametrize("landmarks", [3000, 45])
def test_it_finds_each_kind(messy, landmarks, monkeypatch):
    monkeypatch.setattr("timm_sattn.training.closed_form.LANDMARKS", landmarks)
    findings = timm_sattn.audit(messy, **SMALL)
    first = next(finding for finding in findings if finding.kind == "label")
    assert (first.sample.name, first.label, first.suggested) == (
        "train/=blue/wrong.png",
        "=blue",
        "red",
    )
    assert names(findings, "outlier")[0] == "train/red/stripes.png"
    assert names(findings, "copy") == [
        *("train/red/2.png", "train/red/twin.png", "train/red/1.png", "test/red/again.jpg")
    ]
    assert len(findings) < 15


def test_the_command_writes_a_page_and_a_table_and_changes_nothing(messy, tmp_path):
    before = {file: file.read_bytes() for file in messy.rglob("*.*")}
    page, table = tmp_path / "audit.html", tmp_path / "audit.csv"
    done = command("audit", messy, "--out", page, "--csv", table, "--model", "resnet18")
    assert "Copies: 4" in done.stdout, done.stderr
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert list(rows[0]) == ["file", "kind", "score", "label", "suggested"]
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    wrong = next(row for row in rows if row["kind"] == "label")
    assert (wrong["file"], wrong["label"]) == (str(messy / "train/=blue/wrong.png"), "'=blue")
    text = page.read_text()
    assert "Copies across splits: 1" in text
    assert text.count("data:image/jpeg") == len(rows)
    assert "<i>" not in text
    assert {file: file.read_bytes() for file in messy.rglob("*.*")} == before


def test_a_missing_label_among_several_is_found(messy, tmp_path):
    files = sorted(messy.glob("train/*/[0-9]*.png"))
    rows = [
        (file, f"{file.parent.name};{'warm' if 'red' in file.parent.name else ''}")
        for file in files
    ]
    rows[-1] = files[-1], "red"
    findings = timm_sattn.audit(
        write_table(tmp_path / "a.csv", "path,label", rows), multilabel=";", **SMALL
    )
    first = next(finding for finding in findings if finding.kind == "label")
    assert (first.file, first.suggested) == (str(files[-1]), "red, warm")
