import csv
import json
import sys

import pytest

import timm_sattn
from tests.making import TINY, class_folders, train_tiny
from timm_sattn.cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process. Returns its exit status, output and notes."""

    def call(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["timm-sattn", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_from_training_to_a_report(cli, data, tmp_path):
    settings = ["--set", "pretrained=false", "--set", f"model_kwargs={json.dumps(TINY)}"]
    models = ["--model", "resnet50", "--model", "eca_resnet50"]
    status, out, err = cli(
        "train", data, "--out", tmp_path, "--epochs", 1, "--img-size", 32, *settings, *models
    )
    assert (status, out.count("Test accuracy"), "Epoch 1/1" in err, "Epoch" in out) == (
        0,
        2,
        True,
        False,
    )
    assert f"Model: {tmp_path / 'resnet50-seed42/model'}" in out
    _, table, _ = cli("compare", tmp_path, "--out", tmp_path / "report.html")
    assert "baseline" in table
    assert out.endswith(table)


def test_eval_prints_one_json_object(cli, run, data):
    status, out, _ = cli("eval", run.model, data, "--json")
    scores = json.loads(out)
    assert (status, scores["n"], scores["top1"]) == (0, 15, run.scores.top1)
    assert scores["mean_per_class"] == run.scores.mean_per_class
    assert f"Test accuracy: {run.scores.top1:.2f}%" in cli("eval", run.model, data)[1]


def test_predict_does_the_rest_and_then_fails(cli, run, data, tmp_path):
    (tmp_path / "bad.jpg").touch()
    good = data / "test/red/0.png"
    status, out, err = cli("predict", run.model, tmp_path / "bad.jpg", good, "--json", "--topk", 2)
    [expected] = timm_sattn.predict(run.model, good, topk=2)
    assert json.loads(out) == {
        "file": str(good),
        "labels": expected.labels,
        "probs": expected.probs,
    }
    assert (status, "bad.jpg: empty file" in err) == (1, True)


def test_numbers_stay_numbers_in_csv(cli, tmp_path):
    run = train_tiny(class_folders(tmp_path / "data", ["-1", "+1", "-1+1"]), tmp_path / "run")
    [row] = csv.DictReader(
        cli("predict", run.model, tmp_path / "data/-1/0.png", "--csv")[1].splitlines()
    )
    assert {row[f"label_{rank}"] for rank in "123"} == {"-1", "+1", "'-1+1"}


def test_a_score_says_what_it_is(cli, tmp_path):
    data = class_folders(tmp_path / "data", count=10)
    run = train_tiny(data, tmp_path / "run")
    printed = cli("eval", run.model, data)[1]
    assert printed.startswith("Validation accuracy")
    for text in (printed, (run.model / "README.md").read_text(encoding="utf-8")):
        assert "These images also chose the checkpoint" in text
        assert "Images left out: 27 that the model learnt from." in text


def test_the_users_own_files_are_never_overwritten(cli, run, data, tmp_path):
    photo = data / "test/red/0.png"
    commands = {
        "photo.png": ("explain", photo, "--model", run.model, "--out"),
        "report.html": ("compare", run.folder, "--out"),
        "model.onnx": ("export", run.model, "--out"),
    }
    for name, words in commands.items():
        (tmp_path / name).write_bytes(photo.read_bytes())
        assert "did not write it" in cli(*words, tmp_path / name)[0]
    assert "did not write it" in cli("train", data, "--seeds", 2, "--out", tmp_path)[0]
    assert {(tmp_path / name).read_bytes() for name in commands} == {photo.read_bytes()}
    for name in ("photo.png", "report.html") * 2:
        assert cli(*commands[name], tmp_path / "ours" / name)[0] == 0


def test_csv_cells_are_never_formulas(cli, tmp_path):
    run = train_tiny(class_folders(tmp_path / "data", ["=1+1", 'a,"b"']), tmp_path / "run")
    [row] = csv.DictReader(
        cli("predict", run.model, tmp_path / "data/=1+1/0.png", "--csv")[1].splitlines()
    )
    assert {row["label_1"], row["label_2"]} == {"'=1+1", 'a,"b"'}
    assert float(row["prob_1"]) + float(row["prob_2"]) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--model", "streamlined_resnet5"], "Did you mean 'streamlined_resnet50'"),
        (["--model", "eca_resnet50.nothing"], "Cannot load"),
        (["--recipe", "quik"], "cifar10-quick"),
        (["--set", "epochs"], "KEY=VALUE"),
        (["--set", "model_kwargs.gate=wide"], "Unknown gate"),
        (["--img-size", "100000"], "4096"),
        (["--seeds", "0"], "1 or more"),
        (["--seeds", "100000000"], "up to 1,000"),
        (["--seed", "4294967295", "--seeds", "2"], "seed is 4294967296"),
        (["--lr", "0.1", "--lr", "0.2"], "--lr is given twice"),
        (["--lr", "0.1", "--set", "lr=0.2"], "'lr' is given twice"),
        (["--set", "lr=0.1", "--set", "lr=0.2"], "'lr' twice"),
        (
            ["--model", "convnext_atto", "--img-size", "8", "--set", "pretrained=no"],
            "cannot take inputs",
        ),
        (
            [
                "--img-size",
                "4096",
                "--batch-size",
                "36",
                "--set",
                "pretrained=no",
                "--device",
                "cpu",
            ],
            "GiB of memory",
        ),
        (["--device", "abacus"], "Cannot use the device"),
        (["--level", "family"], "Only Aircraft"),
    ],
)
def test_an_error_is_one_line(cli, data, tmp_path, words, cause):
    message, out, _ = cli("train", data, "--out", tmp_path, *words)
    assert (cause in message, "\n" in message, out) == (True, False, "")


def test_zoo_list(cli):
    lines = cli("zoo", "list")[1].splitlines()
    assert [line.split()[0] for line in lines[1:]] == [
        model.name for model in timm_sattn.zoo_list()
    ]
    assert "non-commercial-research" in lines[1]
