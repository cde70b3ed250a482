"""What users stored with a release opens in every later one. Never write `format-1/` again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save

import timm_sattn
from tests.making import (
    bitmap_folders,
    picture,
    plain_timm_logits,
    train_more,
    train_tiny,
    unusual_files,
)
from timm_sattn import SattnError
from timm_sattn.models.delta import apply_delta
from timm_sattn.models.low_rank import LEFT, RIGHT
from timm_sattn.storage.run_folder import read_run
from timm_sattn.training.loop import Trainer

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
    new = {"epochs": 1, "crop_mode": "squash", "sattn": run.recipe["sattn"] | {"calibrate": True}}
    assert again.recipe.items() >= (run.recipe | new).items()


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


def test_a_delta_that_is_too_new_is_refused():
    delta = save(load_file(STORED / "delta.safetensors"), {"timm_sattn_delta": "2"})
    with pytest.raises(SattnError, match="newer timm-sattn"):
        apply_delta({}, delta)


ANSWERS = json.loads((STORED / "unsplit-answers.json").read_bytes())
OLD = {"model_kwargs": {"layers": [1] * 4, "channels": [2] * 4}, "epochs": 8, "amp": False}


@pytest.mark.parametrize("published", [False, True])
def test_a_model_keeps_its_crop_scale_and_background(tmp_path, published):
    model, files = STORED / "unsplit/model", unusual_files(tmp_path / "files")
    if published:
        model = timm_sattn.publish(model, "alice/a", dry_run=tmp_path / "model")
    for file, result in zip(files, timm_sattn.predict(model, files), strict=True):
        ours = dict(zip(result.labels, result.probs, strict=True))
        assert ours == pytest.approx(ANSWERS["probs"][file.name], abs=1e-5)
    [probs] = plain_timm_logits(f"local-dir:{model}", files[2:]).softmax(1).tolist()
    assert probs == pytest.approx([ours[label] for label in sorted(ours)], abs=1e-5)


def test_an_interrupted_run_resumes_on_its_old_split(tmp_path, monkeypatch, capsys):
    data, fit, held = bitmap_folders(tmp_path / "bitmaps"), Trainer.fit, []

    def watched_fit(self, on_epoch):
        held.extend(sample.name for sample in self.val.samples)
        return fit(self, on_epoch)

    monkeypatch.setattr(Trainer, "fit", watched_fit)
    picture(0).save(data / "red/once-passed-over.tga")
    run = train_tiny(data, shutil.copytree(STORED / "interrupted", tmp_path / "run"), OLD)
    assert "Resuming at step 49" in capsys.readouterr().err
    assert held == ANSWERS["held_out"]
    ours, unbroken = (
        load_file(f / "model/model.safetensors") for f in (run.folder, STORED / "unsplit")
    )
    torch.testing.assert_close(ours, unbroken, atol=1e-3, rtol=1e-3)
    assert timm_sattn.evaluate(run.model, data).left_out == {"learnt": 54}


def test_a_run_is_the_same_with_the_keys_that_its_recipe_has_gained(tmp_path):
    data, out = (
        bitmap_folders(tmp_path / "bitmaps"),
        shutil.copytree(STORED / "unsplit", tmp_path / "run"),
    )
    assert train_tiny(data, out, OLD | {"crop_mode": "center", "sattn.head": "random"}) == read_run(
        out
    )
    with pytest.raises(SattnError, match="differs in crop_mode"):
        train_tiny(data, out, OLD | {"crop_mode": "squash"})


def test_a_run_with_no_flags_keeps_the_default_model_of_its_day(tmp_path):
    data, out = (
        bitmap_folders(tmp_path / "bitmaps"),
        shutil.copytree(STORED / "unsplit", tmp_path / "run"),
    )
    record = json.loads((out / "run.json").read_bytes())
    request = {"model": "streamlined_resnet50", "seed": 42}
    (out / "run.json").write_text(json.dumps(record | {"request": request}))
    assert timm_sattn.train(data, out) == [read_run(out)]


def test_a_study_takes_more_seeds_on_its_old_split(tmp_path):
    data = bitmap_folders(tmp_path / "bitmaps")
    shutil.copytree(STORED / "unsplit", tmp_path / "study/streamlined_resnet50-seed42")
    train_tiny(data, tmp_path / "study", OLD, seeds=2)
    [group] = timm_sattn.compare(tmp_path / "study").groups
    assert [run.recipe["seed"] for run in group.runs] == [42, 43]


def test_a_model_without_a_record_is_trusted_only_on_its_own_files(tmp_path):
    data, old = bitmap_folders(tmp_path / "bitmaps"), read_run(STORED / "unsplit")
    scores = timm_sattn.evaluate(old.model, data)
    assert (scores.split, scores.n, scores.may_include_training) == ("val", 6, False)
    assert scores.loss == pytest.approx(old.scores.loss, abs=1e-5)
    child = train_more(old.model, data, tmp_path / "child")
    assert (child.scores.n, child.scores.may_include_training) == (6, False)
    picture(0).save(data / "red/new.png")
    scores = timm_sattn.evaluate(old.model, data)
    assert (scores.n, scores.may_include_training) == (61, True)
    assert train_more(old.model, data, tmp_path / "other").scores.may_include_training
