import csv
import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

import timm_sattn
from tests.making import (
    QUICK,
    TINY,
    checkpoint,
    command,
    picture,
    plain_timm_logits,
    train_tiny,
    write_table,
)
from timm_sattn import SattnError
from timm_sattn.data.sources import open_dataset
from timm_sattn.tasks import MultiLabel
from timm_sattn.tasks.sheet import Sheet

CLASSES = ["blue", "green", "red"]


def expected_figures(truth, probs, thresholds):
    given, present = probs >= thresholds, truth.any(0)
    return {
        "map": np.mean(
            [
                metrics.average_precision_score(t, p)
                for t, p in zip(truth.T[present], probs.T[present], strict=True)
            ]
        ),
        "macro_f1": metrics.f1_score(truth, given, average=None, zero_division=0)[present].mean(),
        "micro_f1": metrics.f1_score(truth, given, average="micro"),
        "top1": metrics.accuracy_score(truth, given),
    }


@given(st.integers(2, 80), st.integers(2, 7), st.integers(0, 99))
def test_scores_agree_with_scikit_learn(n, count, seed):
    chance, classes = np.random.default_rng(seed), [*map(str, range(count))]
    truth = chance.random((n, count)) < 0.3
    truth[0, 0] = True
    logits = torch.tensor(chance.normal(truth, 1).round(1), dtype=torch.float32)
    task = MultiLabel(thresholds=chance.uniform(0.3, 0.8, count).tolist())
    targets = task.targets([task.label_of(np.array(classes)[row]) for row in truth], classes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("timm_sattn.tasks.sheet.CELLS", 40)
        patch.setattr("timm_sattn.tasks.sheet._IN_MEMORY", 100)
        scores, _ = task.score(Sheet(logits.split(7)), targets, classes, "test")
    expected = expected_figures(truth, logits.sigmoid().numpy(), task.thresholds)
    assert {key: getattr(scores, key) / 100 for key in expected} == pytest.approx(expected)


def test_thresholds_follow_each_classs_own_gap():
    truth = torch.rand(2000, 2, generator=torch.Generator().manual_seed(0)) < 0.5
    probs = torch.tensor([0.1, 0.7]) + 0.2 * truth
    targets = torch.arange(2).where(truth, -1)
    low, high = MultiLabel().tuned(lambda: Sheet([probs.logit()]), targets).thresholds
    assert 0.1 < low < 0.31
    assert 0.69 < high < 0.9


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Images whose bright channels are their classes, listed in three ways."""
    root, rows = tmp_path_factory.mktemp("mixtures"), []
    for number in range(104):
        has = [bool(number >> bit & 1) for bit in range(3)]
        picture(number, colour=[220 if on else 30 for on in has[::-1]]).save(root / f"{number}.png")
        split = "train" if number < 64 else "val" if number < 80 else "test"
        rows.append(
            (f"{number}.png", split, [name for name, on in zip(CLASSES, has, strict=True) if on])
        )
    write_table(
        root / "cells.csv", "path,split,label", [(p, s, "; ".join(c[::-1])) for p, s, c in rows]
    )
    write_table(
        root / "rows.csv",
        "path,split,label",
        [(p, s, one) for p, s, c in rows for one in c or [""]],
    )
    flags = [(p, s, *(int(name in c) for name in CLASSES)) for p, s, c in rows]
    write_table(root / "flags.csv", "path,split,blue,green,red", flags)
    return root


@pytest.fixture(scope="module")
def multi(tables):
    return train_tiny(
        tables / "cells.csv", tables / "run", {"epochs": 10, "mixup": 0.1}, multilabel=";"
    )


def test_cells_rows_and_columns_are_the_same_data(tables):
    ways = {
        "cells": {"multilabel": ";"},
        "rows": {"multilabel": ";"},
        "flags": {"label_column": CLASSES},
    }
    first, *others = (
        [(s.name, s.label) for s in open_dataset(tables / f"{name}.csv", **options).samples]
        for name, options in ways.items()
    )
    assert others == [first] * 2


@pytest.mark.parametrize("both", ["cat;fox", "cat fox", "fox | cat", "cat,fox"])
def test_a_label_that_may_be_two_is_refused_unless_the_user_says(tmp_path, both):
    file = write_table(tmp_path / "a.csv", "path,label", enumerate(["cat", "fox", both]))
    with pytest.raises(
        SattnError, match=r"--multilabel '.'\. If it is one class, add --single-label"
    ):
        open_dataset(file)
    assert len(open_dataset(file, single_label=True).classes) == 3
    file = write_table(tmp_path / "a.csv", "path,label", enumerate(["dog", "hot dog", "F/A-18"]))
    assert len(open_dataset(file).classes) == 3


def test_a_run_scores_and_answers_as_plain_timm_and_scikit_learn_do(multi, tables):
    files = [tables / f"{number}.png" for number in range(80, 104)]
    truth = np.array([[number >> bit & 1 for bit in range(3)] for number in range(80, 104)], bool)
    probs = plain_timm_logits(f"local-dir:{multi.model}", files).sigmoid().numpy()
    task = json.loads((multi.model / "config.json").read_bytes())["timm_sattn"]["task"]
    assert (task["kind"], len(task["thresholds"])) == ("multilabel", 3)
    expected = expected_figures(truth, probs, task["thresholds"])
    assert {key: getattr(multi.scores, key) / 100 for key in expected} == pytest.approx(expected)
    assert multi.scores.map > 95
    assert timm_sattn.evaluate(multi.model, tables / "cells.csv") == multi.scores
    assert (
        timm_sattn.evaluate(multi.model, tables / "flags.csv", label_column=CLASSES) == multi.scores
    )
    given = [sorted(result.labels) for result in timm_sattn.predict(multi.model, files)]
    assert given == [np.array(CLASSES)[row].tolist() for row in probs >= task["thresholds"]]


def test_the_other_commands(multi, tables, tmp_path, monkeypatch, capsys):
    small = timm_sattn.export(multi.model, tmp_path / "a.onnx", int8=tables / "cells.csv")
    assert timm_sattn.evaluate(small.file, tables / "cells.csv").map == pytest.approx(
        multi.scores.map, abs=3
    )
    [result] = timm_sattn.predict(multi.model, tables / "5.png")
    assert timm_sattn.load(multi.model).explain(tables / "5.png").prob == pytest.approx(
        result.probs[0]
    )
    runs = timm_sattn.train(
        tables / "rows.csv", tmp_path / "study", seeds=2, multilabel=";", settings=QUICK
    )
    assert "Mean average precision %" in runs.comparison.table()[0]
    assert "F1 by class" in (tmp_path / "study/report.html").read_text(encoding="utf-8")
    printed = command("predict", multi.model, tables / "0.png", tables / "5.png", "--csv").stdout
    rows = list(csv.DictReader(printed.splitlines()))
    assert [[r[f"label_{k}"] for k in "123"] for r in rows] == [[""] * 3, [*result.labels, ""]]

    monkeypatch.chdir(shutil.copytree(multi.model, tmp_path / "model"))
    shutil.copy(tables / "5.png", "photo.jpg")
    card = (multi.model / "README.md").read_text(encoding="utf-8")
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "['blue', 'red']\n"


def test_prepare_and_convert(tables, tmp_path):
    prepared = timm_sattn.prepare(tables / "flags.csv", tmp_path / "data", label_column=CLASSES)
    assert prepared.flags[:4] == ["--dataset", f"hfds/{prepared.folder}", "--task", "multilabel"]
    for line in (prepared.folder / "test/metadata.jsonl").read_text().splitlines():
        row = json.loads(line)
        colour = np.asarray(Image.open(prepared.folder / "test" / row["file_name"])).mean((0, 1))
        assert row["label"] == np.flatnonzero(colour[::-1] > 128).tolist()
    model = timm.create_model("eca_resnet50", num_classes=3, **TINY)
    args = {"dataset": prepared.flags[1], "task": "multilabel", "val_split": "validation"}
    done = timm_sattn.convert(
        checkpoint(tmp_path / "c.pth", model, **args), prepared.folder, tmp_path / "model"
    )
    assert (done.scores.split, done.scores.n, done.scores.may_include_training) == (
        "test",
        24,
        False,
    )
    classifier = timm_sattn.load(done.folder)
    assert (classifier.labels, len(classifier.task.thresholds)) == (CLASSES, 3)
    with pytest.raises(SattnError, match="task is not"):
        timm_sattn.convert(
            checkpoint(tmp_path / "c.pth", model), prepared.folder, tmp_path / "other"
        )
