"""What users stored with a release opens in every later one. Never write `format-1/` again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import timm_sattn
from timm_sattn.models.delta import apply_delta
from timm_sattn.models.low_rank import LEFT, RIGHT
from timm_sattn.storage.run_folder import read_run

STORED = Path(__file__).with_name("format-1")


def test_a_model_folder_gives_the_figures_that_it_recorded(data, tmp_path):
    scores, recorded = (
        timm_sattn.evaluate(STORED / "run/model", data),
        read_run(STORED / "run").scores,
    )
    assert (scores.top1, scores.loss) == (recorded.top1, pytest.approx(recorded.loss, abs=1e-3))
    timm_sattn.publish(STORED / "run/model", "alice/a", dry_run=tmp_path)
    assert f"| test | 15 | {recorded.top1:.2f}" in (tmp_path / "README.md").read_text(
        encoding="utf-8"
    )


def test_a_bilinear_model_without_a_relu_gives_the_figures_that_it_recorded(data):
    folder = STORED / "linear-bilinear"
    recorded = json.loads((folder / "config.json").read_bytes())["timm_sattn"]["metrics"]["test"]
    assert timm_sattn.evaluate(folder, data).loss == pytest.approx(recorded["loss"], abs=1e-4)


def test_a_run_folder_gives_its_report_and_its_recipe(data, tmp_path):
    run = read_run(shutil.copytree(STORED / "run", tmp_path / "run"))
    assert (
        timm_sattn.compare(run.folder, tmp_path / "page.html").table()[1][2]
        == f"{run.scores.top1:.2f}"
    )
    [again] = timm_sattn.train(
        data, tmp_path / "again", recipe=run.folder / "recipe.yaml", epochs=1
    )
    assert again.recipe.items() >= (run.recipe | {"epochs": 1}).items()


def test_a_delta_gives_the_runs_weights():
    weights, factors = (
        load_file(STORED / f"run/{name}.safetensors") for name in ("model/model", "factors")
    )
    backbone = {
        f"{layer}.weight": weights[f"{layer}.weight"]
        - (factors[layer + LEFT] @ factors[layer + RIGHT]).view_as(weights[f"{layer}.weight"])
        for layer in (key.removesuffix(LEFT) for key in factors if key.endswith(LEFT))
    }
    rebuilt = apply_delta(backbone, (STORED / "delta.safetensors").read_bytes())
    torch.testing.assert_close(rebuilt, weights, atol=0.01, rtol=0.01)
