"""Settings and inputs that could go wrong without a word."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import timm_sattn
from tests.making import TINY, plain_timm_logits, train_tiny
from timm_sattn.tasks import SingleLabel
from timm_sattn.training.augment import Augment
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.step import Stepper


def stepper(**settings):
    model = timm.create_model("resnet18", num_classes=2, **TINY)
    return Stepper(model, Recipe(lr=0.1, **settings), SingleLabel(), Processes(torch.device("cpu")))


def test_layer_decay_works_without_a_schedule():
    rates = {g["lr"] for g in stepper(sched="none", layer_decay=0.5).optimizer.param_groups}
    assert sorted(rates)[-3:] == pytest.approx([0.025, 0.05, 0.1])


def test_sgd_in_float16_survives_a_skipped_first_step():
    ours = stepper(opt="sgd", amp_dtype="float16")
    ours.scaler = torch.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-34)
    images, targets = torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 0, 1])
    ours.step(images, targets)
    assert not ours.optimizer.state
    losses = [float(ours.step(images, targets)) for _ in range(8)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("model", "meant"), [("resnet50", "resnet50.tv_in1k"), ("resnet50.a1_in1k", "resnet50.a1_in1k")]
)
def test_a_model_takes_the_recipes_weights(data, tmp_path, monkeypatch, model, meant):
    create, names = timm.create_model, []

    def without_download(name, pretrained, **args):
        names.append(name)
        return create(name, **args)

    monkeypatch.setattr(timm, "create_model", without_download)
    run = train_tiny(data, tmp_path, {"pretrained": True}, model=model, recipe="cifar10-paper")
    assert (names[0], run.recipe["model"], run.request["model"]) == (meant, meant, model)


@pytest.mark.parametrize(("settings", "whole"), [({}, True), ({"crop_pct": 0.9}, False)])
def test_the_model_sees_the_ends_of_wide_and_tall_images(tmp_path, monkeypatch, settings, whole):
    for number in range(40):
        pixels = np.random.default_rng(number).integers(0, 60, (32, 128, 3), np.uint8)
        pixels[:, :32, number % 2] = pixels[:, -32:, number % 2] = 255
        (folder := tmp_path / f"data/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(pixels, number // 2 % 2)).save(folder / f"{number}.png")
    augment, brightest = Augment.__call__, []

    def watch(self, images, targets):
        brightest.append(int(images.amax((1, 2, 3)).min()))
        return augment(self, images, targets)

    monkeypatch.setattr(Augment, "__call__", watch)
    run = train_tiny(tmp_path / "data", tmp_path / "run", {"epochs": 12} | settings)
    assert (min(brightest) > 200) == whole
    logits = plain_timm_logits(f"local-dir:{run.model}", sorted(tmp_path.glob("data/*/*")))
    assert (logits.argmax(1).tolist() == [0] * 20 + [1] * 20) == whole


@pytest.mark.parametrize("kind", ["backbone", "overlay"])
def test_a_folder_names_no_path_and_needs_no_other(run, data, tmp_path, kind):
    parent = shutil.copytree(run.model, tmp_path / "secret")
    overlay = {"file": str(parent / "model.safetensors"), "num_classes": 3}
    model, args = {
        "backbone": (
            "bilinear_streamlined_resnet50",
            {"backbone": f"local-dir:{parent}", "width": 4},
        ),
        "overlay": ("streamlined_resnet50", TINY | {"pretrained_cfg_overlay": overlay}),
    }[kind]
    ours = train_tiny(
        data, tmp_path / "run", {"pretrained": True, "model_kwargs": args}, model=model
    )
    shutil.rmtree(parent)
    moved = ours.model.rename(tmp_path / "moved")
    assert timm_sattn.evaluate(moved, data) == ours.scores
    assert ours.scores.may_include_training == (kind == "overlay")
    files = [*moved.iterdir(), timm_sattn.export(moved, tmp_path / "a.onnx").file]
    assert not any(b"secret" in file.read_bytes() for file in files)


@pytest.mark.parametrize(("top", "kind"), [(4095, "u2"), (255, "f4")])
def test_one_scale_serves_a_data_set_so_brightness_can_be_the_class(tmp_path, top, kind):
    for number in range(24):
        levels = np.random.default_rng(number).integers(0, (50, 256)[number % 2], (8, 8))
        for name, values in (
            ("deep", (levels * top / 255).astype(kind)),
            ("twin", np.uint8(levels)),
        ):
            (folder := tmp_path / name / str(number % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(folder / f"{number}.tif")
    run = train_tiny(tmp_path / "deep", tmp_path / "run", {"epochs": 25, "sattn.keep": "last"})
    stored = json.loads((run.model / "config.json").read_bytes())["timm_sattn"]["reading"]
    assert [0, top] in stored.values()
    deep, twin = (timm_sattn.predict(run.model, tmp_path / name) for name in ("deep", "twin"))
    assert [one.labels[0] for one in deep] == ["0"] * 12 + ["1"] * 12
    assert [one.probs for one in deep] == [pytest.approx(one.probs, abs=1e-4) for one in twin]
    assert timm_sattn.evaluate(run.model, tmp_path / "twin").n == run.scores.n
