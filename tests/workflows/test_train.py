import csv
import json
import shutil

import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file

import timm_sattn
from tests.making import QUICK, TINY, class_folders, picture, plain_timm_logits, train_tiny
from timm_sattn import SattnError
from timm_sattn.storage.run_folder import read_run
from timm_sattn.training import images, loop
from timm_sattn.training.loop import Trainer


def weights(run):
    return load_file(run.model / "model.safetensors")


def same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)


def test_plain_timm_gets_the_figures_of_the_run(run, data):
    files = sorted(data.glob("test/*/*.png"))
    logits = plain_timm_logits(f"local-dir:{run.model}", files)
    labels = timm.create_model(f"local-dir:{run.model}").pretrained_cfg["label_names"]
    targets = torch.tensor([labels.index(file.parent.name) for file in files])
    assert run.scores.top1 == pytest.approx(
        100 * (logits.argmax(1) == targets).float().mean().item()
    )
    assert run.scores.loss == pytest.approx(
        torch.nn.functional.cross_entropy(logits, targets).item(), abs=1e-5
    )
    assert run.scores.top1 > 80


def test_the_folder_keeps_its_recipe_and_history(run, data, tmp_path):
    assert read_run(run.folder) == run
    assert (run.recipe["seed"], run.versions["timm"]) == (42, timm.__version__)
    rows = list(csv.DictReader((run.folder / "metrics.csv").read_text().splitlines()))
    assert [float(row["val_top1"]) for row in rows] == [row["val_top1"] for row in run.history]
    config = (run.model / "config.json").read_text()
    assert json.loads(config)["timm_sattn"]["metrics"]["test"]["top1"] == run.scores.top1
    assert str(data.parent) not in config + (run.model / "README.md").read_text(encoding="utf-8")
    assert {file.suffix for file in run.folder.rglob("*")} <= {
        "",
        ".json",
        ".yaml",
        ".csv",
        ".md",
        ".seen",
        ".safetensors",
    }
    same_weights(
        run, timm_sattn.train(data, tmp_path, recipe=run.folder / "recipe.yaml", device="cpu")[0]
    )


def test_the_test_split_has_no_say(run, data, tmp_path):
    other = shutil.copytree(data, tmp_path / "data")
    shutil.rmtree(other / "test")
    class_folders(other / "test", ["blue", "red", "green"], size=(300, 20))
    same_weights(run, train_tiny(other, tmp_path / "run", {"epochs": 8}))


def test_a_set_too_large_to_cache_gives_the_same_weights(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "CPU_CACHE_BYTES", 0)
    same_weights(run, train_tiny(data, tmp_path, {"epochs": 8}))


def test_early_stopping_keeps_the_best_epoch(data, tmp_path, monkeypatch):
    losses, states = iter([3, 1, 2, 2, 0]), []

    def validate(self):
        states.append(self.model.fc.weight.detach().clone())
        return {"val_loss": next(losses), "val_top1": 0}

    monkeypatch.setattr(Trainer, "_validate", validate)
    run = train_tiny(data, tmp_path, {"epochs": 9, "eval_metric": "loss", "sattn.patience": 2})
    assert (len(run.history), run.kept_epoch) == (4, 2)
    temperature = timm_sattn.load(run.model).task.calibration.temperature
    assert torch.equal(weights(run)["fc.weight"], states[1] / temperature)


@pytest.mark.parametrize("sizes", [(1, 1), (1, 6), (5, 6)])
def test_awkward_sizes_train(tmp_path, sizes):
    """Classes of one image, fewer images than a batch, and a last batch of one."""
    for label, count in zip("ab", sizes, strict=True):
        class_folders(tmp_path / "data", [label], count, seed=ord(label))
    run = train_tiny(tmp_path / "data", tmp_path / "run", {"mixup": 0.2})
    assert plain_timm_logits(f"local-dir:{run.model}", [tmp_path / "data/a/0.png"]).isfinite().all()


def test_bad_images_are_all_named_before_training_and_skipped_on_request(
    run, data, tmp_path, capsys
):
    root = shutil.copytree(data, tmp_path / "data")
    bad = [
        root / split / "red" / f"{name}.jpg" for split in ("train", "val", "test") for name in "!z"
    ]
    for file in bad:
        file.write_text("<html>")
    with pytest.raises(SattnError, match="6 unreadable images"):
        train_tiny(root, tmp_path / "run")
    notes = capsys.readouterr().err
    assert all(str(file) in notes for file in bad)
    assert "Epoch" not in notes
    same_weights(run, train_tiny(root, tmp_path / "run", {"epochs": 8}, skip_bad=True))
    assert "Skipped 6 unreadable images" in capsys.readouterr().err


def test_what_was_found_is_printed_with_duplicates(tmp_path, capsys):
    class_folders(tmp_path / "data/train", count=10)
    class_folders(tmp_path / "data/test", count=2, seed=1)
    shutil.copy(tmp_path / "data/test/red/0.png", tmp_path / "data/train/red/copy.png")
    train_tiny(tmp_path / "data", tmp_path / "run", {"sattn.train_on_val": True})
    assert "1 of the test images are in train too: test/red/0.png" in capsys.readouterr().err
    train_tiny(tmp_path / "data", tmp_path / "second")
    assert (
        "3 classes (blue, green, red)\nImages: 28 train, 3 val, 6 test (val is held out"
        in capsys.readouterr().err
    )


def test_another_run_in_out_is_refused(run, data, tmp_path):
    out = shutil.copytree(run.folder, tmp_path / "out")
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    more = shutil.copytree(data, tmp_path / "more")
    picture(9).save(more / "train/red/new.png")
    with pytest.raises(SattnError, match="differs in lr"):
        train_tiny(data, out, {"epochs": 8, "lr": 0.5})
    with pytest.raises(SattnError, match="differs in data"):
        train_tiny(more, out, {"epochs": 8})
    with pytest.raises(SattnError, match="a single run"):
        train_tiny(data, out, {"epochs": 8}, seeds=2)
    assert train_tiny(data, out, {"epochs": 8}).scores == run.scores
    assert {file: file.read_bytes() for file in before} == before
    (out / "run.json").unlink()
    with pytest.raises(SattnError, match="files of something else"):
        train_tiny(data, out)


@pytest.mark.parametrize("fault", ["weight", "statistic", "disk"])
def test_a_failure_keeps_the_last_good_checkpoint(run, data, tmp_path, monkeypatch, fault):
    epoch, save = Trainer._train_epoch, "timm_sattn.storage.atomic.save_file"

    def full_disk(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    def sabotage(self, bar):
        if len(self.position.history) == 2:
            if fault == "disk":
                patch.setattr(save, full_disk)
            else:
                (
                    self.model.fc.weight.data if fault == "weight" else self.model.bn1.running_var
                ).fill_(torch.inf)
        epoch(self, bar)

    cause = {
        "weight": "loss is no longer finite",
        "statistic": "BatchNorm",
        "disk": "No space left",
    }
    with monkeypatch.context() as patch, pytest.raises(SattnError, match=cause[fault]):
        patch.setattr(loop.Checkpoints, "due", lambda self, between_epochs: True)
        patch.setattr(Trainer, "_train_epoch", sabotage)
        train_tiny(data, tmp_path, {"epochs": 8})
    assert all(t.isfinite().all() for t in load_file(tmp_path / "last.safetensors").values())
    assert not (tmp_path / "model").exists()
    same_weights(run, train_tiny(data, tmp_path, {"epochs": 8}))


@pytest.mark.parametrize(
    ("labels", "replaced"), [("ab", True), ("xyz", True), (["blue", "green", "red"], False)]
)
def test_fine_tuning_a_fine_tuned_model(run, tmp_path, capsys, labels, replaced):
    settings = {"pretrained": True, "model_kwargs": {}, "lr": 1e-12, "warmup_lr": 0, "epochs": 1}
    again = train_tiny(
        class_folders(tmp_path / "data", labels), tmp_path / "run", settings, model=run.model
    )
    assert ("Replaced the 3-class head" in capsys.readouterr().err) == replaced
    assert again.labels == list(labels)
    old, new = weights(run), weights(again)
    torch.testing.assert_close(new["layer1.0.se.fc.weight"], old["layer1.0.se.fc.weight"])
    assert torch.allclose(new["fc.weight"][:2], old["fc.weight"][:2]) != replaced
    assert str(run.folder) not in (again.model / "config.json").read_text()


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("test_vit", {"model_kwargs": {}, "layer_decay": 0.8}),
        ("test_efficientnet", {"model_kwargs": {}, "opt": "sgd", "clip_grad": 1}),
        ("resnet18", {"model_kwargs": TINY | {"rank": 2}, "sattn.freeze": 2}),
        (
            "streamlined_resnet50",
            {"model_kwargs": TINY | {"gate": "paper"}, "grad_checkpointing": True},
        ),
        (
            "cbam_resnet50",
            {"img_size": None, "input_size": [1, 32, 48], "color_jitter": 0.3, "reprob": 0.5},
        ),
    ],
)
def test_other_models_and_settings_load_back_equal(data, tmp_path, model, settings):
    run = train_tiny(data, tmp_path, settings, model=model)
    file = data / "test/red/0.png"
    [ours] = timm_sattn.predict(run.model, file, topk=1)
    expected = plain_timm_logits(f"local-dir:{run.model}", [file]).softmax(1).max()
    assert ours.probs == [pytest.approx(expected.item(), abs=1e-4)]
    assert timm_sattn.evaluate(run.model, data).loss == pytest.approx(run.scores.loss, abs=1e-5)


def test_a_compiled_run_saves_plain_keys(data, tmp_path, monkeypatch):
    # A compiler gets the plain formula, which rounds unlike the fused one.
    monkeypatch.setattr("timm_sattn.training.step.fast_forwards", lambda *_: {})
    run = train_tiny(data, tmp_path / "eager", {"epochs": 4})
    compile_for_real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda m, **o: compile_for_real(m, backend="eager", **o))
    same_weights(run, train_tiny(data, tmp_path / "run", {"epochs": 4, "torchcompile": "inductor"}))


def test_frozen_stages_stay_as_they_were(run, data, tmp_path):
    settings = {"pretrained": True, "model_kwargs": {}, "sattn.freeze": 2}
    old, new = weights(run), weights(train_tiny(data, tmp_path, settings, model=run.model))
    names = ["conv1", "layer1.0.conv2", "layer2.0.conv2"]
    assert [torch.equal(old[f"{n}.weight"], new[f"{n}.weight"]) for n in names] == [
        True,
        True,
        False,
    ]


def test_several_models_and_seeds_end_with_a_page(data, tmp_path):
    options = {"model": ["eca_resnet50", "resnet50"], "settings": QUICK, "seed": 1}
    runs = timm_sattn.train(data, tmp_path, seeds=2, **options)
    assert [run.folder.name for run in runs] == [
        f"{m}-seed{s}" for s in (1, 2) for m in options["model"]
    ]
    assert not torch.equal(weights(runs[0])["fc.weight"], weights(runs[2])["fc.weight"])
    assert yaml.safe_load((runs[3].folder / "recipe.yaml").read_text())["seed"] == 2
    assert "eca_resnet50 is " in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert timm_sattn.train(data, tmp_path, seeds=3, **options)[:4] == runs
    with pytest.raises(SattnError, match="differs in lr"):
        timm_sattn.train(data, tmp_path, model="cbam_resnet50", seeds=2, settings=QUICK | {"lr": 1})
    with pytest.raises(SattnError, match="several runs"):
        train_tiny(data, tmp_path)
