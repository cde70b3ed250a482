"""The way into and out of timm's train.py. TIMM_CHECKOUT names a checkout for the real script."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import yaml
from PIL import Image
from timm.data import create_dataset

import timm_sattn
from tests.making import TINY, checkpoint, class_folders, split_folders, split_of, stirred
from timm_sattn import SattnError
from timm_sattn.data.images import read_image
from timm_sattn.data.sources import open_dataset
from timm_sattn.resources import RECIPES
from timm_sattn.training.recipe_files import read_recipe

LABELS = ["1", "2", "10", "a", "A", "F/A-18", "犬"]


@pytest.fixture
def checkout():
    if not os.environ.get("TIMM_CHECKOUT"):
        pytest.skip("TIMM_CHECKOUT does not name a checkout of timm")
    return Path(os.environ["TIMM_CHECKOUT"]).resolve()


@pytest.fixture
def table(tmp_path):
    class_folders(tmp_path / "images", map(str, range(len(LABELS))), 3)
    rows = [f"images/{n}/{i}.png,{label}" for n, label in enumerate(LABELS) for i in range(3)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows]), encoding="utf-8")
    return tmp_path / "list.csv"


def test_timm_reads_a_prepared_folder_as_we_read_the_source(table, tmp_path):
    prepared = timm_sattn.prepare(table, tmp_path / "out")
    source = split_of(table)
    assert prepared.flags[-4:] == ["--num-classes", "7", "--val-split", "val"]
    for split, samples in source.splits.items():
        theirs = create_dataset("", str(prepared.folder), split, class_map=prepared.flags[3])
        ours = {(read_image(s).tobytes(), source.classes.index(s.label)) for s in samples}
        assert {(image.tobytes(), target) for image, target in theirs} == ours
    assert open_dataset(prepared.folder).classes == source.classes
    with pytest.raises(SattnError, match="not empty"):
        timm_sattn.prepare(table, tmp_path / "out")


def test_prepare_into_the_working_directory(table, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    timm_sattn.prepare(table, ".")
    assert {path.name for path in Path().iterdir()} == {
        "train",
        "val",
        "class_map.txt",
        "dataset.json",
    }


def test_prepare_cuts_the_aircraft_banner(sample, tmp_path):
    timm_sattn.prepare(sample("aircraft-sample"), tmp_path / "out", train_on_val=True)
    source, copy = open_dataset(sample("aircraft-sample")), open_dataset(tmp_path / "out")
    assert (copy.name, copy.known, len(copy.train), len(copy.val)) == ("aircraft20", True, 120, 0)
    difference = np.asarray(Image.open(copy.test[0].source), int) - np.asarray(
        read_image(source.test[0])
    )
    assert np.abs(difference).mean() < 0.5


@pytest.mark.parametrize("trained_classes", [7, 1000])
def test_convert_takes_ema_weights_names_and_preprocessing(table, tmp_path, trained_classes):
    prepared = timm_sattn.prepare(table, tmp_path / "prepared")
    plain, ema = (
        timm.create_model("eca_resnet50", num_classes=trained_classes, rank=2, **TINY) for _ in "12"
    )
    args = {"class_map": prepared.flags[3], "crop_pct": 0.9, "model_kwargs": TINY | {"rank": 2}}
    done = timm_sattn.convert(
        checkpoint(tmp_path / "c.pth", plain, stirred(ema), **args), table, tmp_path / "out"
    )
    model, images = (
        timm.create_model(f"local-dir:{done.folder}", pretrained=True).eval(),
        torch.randn(2, 3, 32, 32),
    )
    torch.testing.assert_close(model(images), ema(images)[:, :7])
    cfg = model.pretrained_cfg
    assert (done.ema, cfg["label_names"], cfg["crop_pct"]) == (True, prepared.classes, 0.9)
    assert "test_input_size" not in cfg
    assert str(tmp_path) not in (done.folder / "config.json").read_text()


def test_convert_follows_timms_order_without_a_class_map(tmp_path):
    root = class_folders(tmp_path / "data/train", ["ßa", "st", "10", "9", "Zoo"], 1).parent
    file = checkpoint(tmp_path / "c.pth", timm.create_model("eca_resnet50", num_classes=5, **TINY))
    done = timm_sattn.convert(file, root, tmp_path / "out")
    order = create_dataset("", str(root), "train").reader.class_to_idx
    assert json.loads((done.folder / "config.json").read_bytes())["label_names"] == sorted(
        order, key=order.get
    )
    assert not done.ema


def test_convert_refuses_what_it_cannot_trust(data, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"args": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(SattnError, match="not a checkpoint"):
        timm_sattn.convert(tmp_path / "trap.pth", data, tmp_path / "out")
    model = timm.create_model("eca_resnet50", num_classes=5, **TINY)
    with pytest.raises(SattnError, match="5 classes and the data 3"):
        timm_sattn.convert(checkpoint(tmp_path / "five.pth", model), data, tmp_path / "out")
    model.fc.bias.data.fill_(torch.nan)
    with pytest.raises(SattnError, match="NaN"):
        timm_sattn.convert(checkpoint(tmp_path / "nan.pth", model), data, tmp_path / "out")
    torch.save({"args": argparse.Namespace(lr=1), "state_dict": {}}, tmp_path / "other.pth")
    with pytest.raises(SattnError, match="not a checkpoint"):
        timm_sattn.convert(tmp_path / "other.pth", data, tmp_path / "out")
    assert {file.suffix for file in tmp_path.iterdir()} == {".pth"}


def converted(folder, data, **args):
    model = timm.create_model("eca_resnet50", num_classes=3, **TINY)
    return timm_sattn.convert(checkpoint(folder / "c.pth", model, **args), data, folder / "model")


def test_convert_invents_no_hold_out(tmp_path):
    data = class_folders(tmp_path / "data", count=10)
    done = converted(tmp_path, data, data_dir=str(data))
    with pytest.raises(SattnError, match="learnt from all"):
        timm_sattn.evaluate(done.folder, data)


def test_convert_knows_what_prepare_held_out(tmp_path):
    data = class_folders(tmp_path / "data", count=10)
    prepared = timm_sattn.prepare(data, tmp_path / "prepared")
    done = converted(tmp_path, data, data_dir=str(prepared.folder), val_split="val")
    scores = timm_sattn.evaluate(done.folder, data)
    assert (scores.split, scores.n, scores.may_include_training) == ("val", 3, False)


@pytest.mark.parametrize(
    ("args", "split", "doubtful"),
    [
        ({"val_split": "val"}, "test", False),
        ({"val_split": "test"}, "val", False),
        ({"val_split": "missing"}, "val", False),
        ({"val_split": "val", "initial_checkpoint": "other.pth"}, "test", True),
        ({"data_dir": "/on/another/machine"}, "test", True),
    ],
)
def test_convert_says_what_its_score_is(tmp_path, args, split, doubtful):
    data = split_folders(tmp_path / "data")
    scores = converted(tmp_path, data, **{"data_dir": str(data)} | args).scores
    assert (scores.split, scores.n, scores.may_include_training) == (split, 15, doubtful)


def test_each_shipped_recipe_means_the_same_to_train_py(checkout):
    script = "import json, train; print(json.dumps(vars(train.parser.parse_args([]))))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=checkout, capture_output=True, check=True
    )
    defaults = json.loads(done.stdout)
    for file in RECIPES.glob("*-*.yaml"):
        written, ours = yaml.safe_load(file.read_text()), read_recipe(file, {}).as_dict()
        theirs = defaults | written
        unused = {"sattn"} | ({"scale", "hflip", "color_jitter"} if ours["no_aug"] else set())
        assert written.keys() - defaults.keys() <= {"sattn", "crop_mode"}
        assert {key for key in ours.keys() - unused if ours[key] != theirs[key]} == set()


@pytest.mark.parametrize(
    ("name", "recipe", "epochs", "batch", "noise"),
    [
        ("cifar10-sample", "cifar10-quick", 3, 32, 5),
        ("aircraft-sample", "aircraft-quick", 20, 16, 18),
    ],
)
def test_both_trainers_agree(checkout, sample, tmp_path, name, recipe, epochs, batch, noise):
    """`noise` is about two standard errors of a difference, for that many test images."""
    data = sample(name)
    prepared = timm_sattn.prepare(data, tmp_path / "data")
    words = [
        sys.executable,
        checkout / "train.py",
        "-c",
        RECIPES / f"{recipe}.yaml",
        *prepared.flags,
    ]
    words += [
        "--epochs",
        str(epochs),
        "--batch-size",
        str(batch),
        "--device",
        "cpu",
        "--workers",
        "1",
    ]
    subprocess.run(
        [*words, "--checkpoint-hist", "1", "--output", tmp_path, "--experiment", "timm"], check=True
    )
    theirs = timm_sattn.convert(
        tmp_path / "timm/model_best.pth.tar", data, tmp_path / "model"
    ).scores
    options = {
        "recipe": recipe,
        "epochs": epochs,
        "batch_size": batch,
        "settings": {"sattn.freeze": 0},
    }
    [ours] = timm_sattn.train(data, tmp_path / "ours", **options)
    print(f"{name}: ours {ours.scores.top1:.2f}, train.py {theirs.top1:.2f}")
    assert abs(ours.scores.top1 - theirs.top1) < noise
    assert min(ours.scores.top1, theirs.top1) > 200 / len(ours.labels)

    words = [
        sys.executable,
        RECIPES.parent / "timm_script.py",
        checkout / "validate.py",
        *prepared.flags[:4],
    ]
    words += [
        "--model",
        f"local-dir:{tmp_path / 'model'}",
        "--pretrained",
        "--split",
        "test",
        "--device",
        "cpu",
    ]
    done = subprocess.run([*words, "--workers", "1"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout.partition("--result")[2])["top1"] == pytest.approx(
        theirs.top1, abs=1.7
    )
