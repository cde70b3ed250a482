"""What running the same command again does, after something has changed or failed."""

import shutil

import pytest
import torch
from safetensors.torch import save_file

import timm_sattn
from tests.making import bitmap_folders, picture, train_more, train_tiny
from timm_sattn import SattnError
from timm_sattn.training.checkpoints import Checkpoints
from timm_sattn.training.loop import Trainer


def interrupt(monkeypatch, data, out, settings=None):
    save = Checkpoints.save

    def save_and_die(self, position):
        save(self, position)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", save_and_die)
        train_tiny(data, out, settings)
    return out / "last.safetensors"


def test_changes_that_keep_a_files_size_are_seen(run, tmp_path):
    data, parent = (
        bitmap_folders(tmp_path / "data"),
        shutil.copytree(run.model, tmp_path / "parent"),
    )
    child = train_more(parent, data, tmp_path / "run")
    (data / "red/0.bmp").rename(data / "red/renamed.bmp")
    assert train_more(parent, data, child.folder) == child

    shutil.rmtree(child.model)
    with pytest.raises(SattnError, match="model has been deleted"):
        train_more(parent, data, child.folder)
    weights = bytearray((parent / "model.safetensors").read_bytes())
    weights[-4] ^= 1
    (parent / "model.safetensors").write_bytes(weights)
    with pytest.raises(SattnError, match="weights that it started from have changed"):
        train_more(parent, data, child.folder)
    picture(99, (64, 32)).save(data / "red/1.bmp")
    with pytest.raises(SattnError, match="differs in data"):
        train_more(parent, data, child.folder)


def test_renamed_files_resume_to_the_same_weights(tmp_path, monkeypatch):
    data = bitmap_folders(tmp_path / "data")
    unbroken = train_tiny(data, tmp_path / "unbroken")
    interrupt(monkeypatch, data, tmp_path / "run")
    for file in list(data.glob("*/*")):
        file.rename(file.with_stem(f"x{file.stem[::-1]}"))
    ours, theirs = (
        r.model / "model.safetensors" for r in (train_tiny(data, tmp_path / "run"), unbroken)
    )
    assert ours.read_bytes() == theirs.read_bytes()


@pytest.mark.parametrize("fault", ["a byte", "another run's", "another program's"])
def test_a_checkpoint_that_is_not_as_written_is_refused(data, tmp_path, monkeypatch, fault):
    file = interrupt(monkeypatch, data, tmp_path / "run")
    if fault == "a byte":
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    elif fault == "another run's":
        shutil.copy(interrupt(monkeypatch, data, tmp_path / "other", {"seed": 1}), file)
    else:
        save_file({"weight": torch.ones(1)}, file)
    with pytest.raises(SattnError, match="damaged, or is not this run's"):
        train_tiny(data, tmp_path / "run")


def test_the_model_is_saved_before_it_is_scored(run, data, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr("timm_sattn.workflows.single_run.score_unseen", fail)
        train_tiny(data, tmp_path, {"epochs": 8})
    assert timm_sattn.evaluate(tmp_path, data) == run.scores
    monkeypatch.setattr(Trainer, "fit", fail)
    assert train_tiny(data, tmp_path, {"epochs": 8}).scores == run.scores


@pytest.mark.parametrize(
    "settings",
    [
        {"model_ema": True, "grad_accum_steps": 2, "aa": "rand-m9-mstd0.5", "crop_mode": "border"},
        {"model_ema": True, "sattn.keep": "last", "aa": "augmix-m3", "opt": "lamb"},
    ],
)
def test_resuming_is_exact_with_timms_other_keys(data, tmp_path, monkeypatch, settings):
    interrupt(monkeypatch, data, tmp_path / "run", settings)
    runs = [train_tiny(data, tmp_path / name, settings) for name in ("run", "unbroken")]
    runs.append(train_tiny(data, tmp_path / "no-average", settings | {"model_ema": False}))
    resumed, unbroken, other = ((run.model / "model.safetensors").read_bytes() for run in runs)
    assert resumed == unbroken != other
