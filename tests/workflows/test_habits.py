import csv
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.main import get_command

import timm_sattn
from tests.making import TINY, checkpoint, class_folders, plain_timm_logits, train_tiny
from timm_sattn import SattnError
from timm_sattn.cli.commands import app
from timm_sattn.storage.model_folder import load_model


def test_going_on_keeps_the_input_size_and_the_known_rows(run, tmp_path):
    more = class_folders(tmp_path / "more", ["red", "green", "azure"], 12, seed=7, size=(90, 90))
    settings = {"lr": 1e-9, "sattn.gentle": True, "sattn.calibrate": False, "warmup_lr": 0}
    [later] = timm_sattn.train(
        more, tmp_path / "run", model=run.folder, epochs=1, settings=settings
    )
    assert later.recipe["input_size"] == [3, 32, 32]
    files = sorted(more.glob("*/0.png"))
    before, after = (plain_timm_logits(f"local-dir:{one.model}", files) for one in (run, later))
    torch.testing.assert_close(after[:, 1:], before[:, 1:], atol=1e-3, rtol=0)
    assert after.argmax(1).tolist() == [0, 1, 2]  # The new class has been fitted beside them.


def test_more_epochs_say_how_to_go_on(run, data):
    with pytest.raises(SattnError, match=r"after 8 epochs.*--model \S+run --epochs 3 and another"):
        train_tiny(data, run.folder, {"epochs": 11})


def test_both_logs_get_every_epoch_and_the_score(data, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run = train_tiny(data, tmp_path / "run", log=["tensorboard", "wandb"])
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in board.Scalars("val_loss")] == [
        (row["epoch"], pytest.approx(row["val_loss"])) for row in run.history
    ]
    assert board.Scalars("final/test_top1")[0].value == pytest.approx(run.scores.top1)
    [stream] = run.folder.glob("wandb/offline-*/*.wandb")
    assert all(repr(row["val_loss"])[:9].encode() in stream.read_bytes() for row in run.history)
    assert b"final/test_top1" in stream.read_bytes()
    monkeypatch.setitem(sys.modules, "wandb", None)
    for name, cause in {"wandb": "pip install wandb", "tensorbord": "Did you mean"}.items():
        with pytest.raises(SattnError, match=cause):
            train_tiny(data, tmp_path / "other", log=name)


@pytest.mark.parametrize("words", ["--version", "--help", "train --help"])
def test_help_and_version_do_not_wait_for_torch(words):
    program = [sys.executable, "-X", "importtime", "-m", "timm_sattn", *words.split()]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    assert "timm-sattn " in done.stdout
    assert "| timm_sattn.cli" in done.stderr
    assert " torch" not in done.stderr


def test_every_option_has_help():
    root = get_command(app)
    commands = [root, *root.commands.values(), *root.commands["zoo"].commands.values()]
    assert [(one.name, p.name) for one in commands for p in one.params if not p.help] == []


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_an_interrupted_run_says_how_to_resume(data, tmp_path):
    words = [
        "train",
        str(data),
        "--out",
        str(tmp_path),
        "--model",
        "test_resnet",
        "--epochs",
        "999",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "timm_sattn", *words, "--set", "pretrained=false"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        next(line for line in process.stderr if line.startswith("Epoch 2"))
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert f"run the same command: timm-sattn {' '.join(words)}" in said
    assert (process.returncode, "Traceback" in said) == (130, False)


def test_compare_takes_a_converted_run(run, data, tmp_path):
    args = {
        "model": "streamlined_resnet50",
        "model_kwargs": TINY,
        "crop_pct": 1,
        "crop_mode": "squash",
    }
    file = checkpoint(
        tmp_path / "last.pth.tar",
        load_model(run.model)[0],
        **args,
        data_dir=str(data),
        val_split="val",
    )
    (tmp_path / "summary.csv").write_text("epoch,train_loss,eval_top1\n0,1.5,40\n1,0.5,90\n")
    done = timm_sattn.convert(file, data, tmp_path / "converted")
    ours, theirs = timm_sattn.compare([run.folder, done.folder], tmp_path / "a.html").groups
    assert (theirs.name, theirs.difference.points) == ("streamlined_resnet50 (train.py)", 0)
    assert (theirs.right == ours.right).all()
    assert theirs.runs[0].history[1] == {"epoch": 2, "train_loss": 0.5, "val_top1": 90}
    assert "Average precision" in (tmp_path / "a.html").read_text()


def test_eval_writes_a_row_for_each_image_and_draws_the_matrix(run, data, tmp_path):
    root = shutil.copytree(data / "test", tmp_path / "data")
    (root / "red/0.png").rename(root / "blue/wrong.png")
    files = {"csv": tmp_path / "rows.csv", "confusion": root / "red/matrix.png"}
    scores = [timm_sattn.evaluate(run.model, root, **files) for _ in range(2)][1]
    rows = list(csv.DictReader(files["csv"].read_text().splitlines()))
    [wrong] = (row for row in rows if row["correct"] == "0")
    [answer] = timm_sattn.predict(run.model, wrong["file"])
    assert (wrong["label"], wrong["predicted"], len(rows), scores.n) == ("blue", "red", 15, 15)
    assert float(wrong["prob"]) == pytest.approx(answer.probs[0], abs=1e-4)
    assert Image.open(files["confusion"]).width > 300
    own = tmp_path / "labels.csv"
    own.write_text("path,label\n")
    with pytest.raises(SattnError, match="choose another --csv"):
        timm_sattn.evaluate(run.model, root, csv=own)
