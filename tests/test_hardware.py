"""What differs between GPUs, with their answers put in by hand."""

from contextlib import ExitStack

import pytest
import torch
from typer.testing import CliRunner

from timm_sattn import SattnError, hardware
from timm_sattn.cli.commands import app
from timm_sattn.inference.classifier import Classifier
from timm_sattn.training.recipe_files import find_recipe, read_recipe
from timm_sattn.training.step import precision_of

GPU = torch.device("cuda")


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_a_full_recipe_takes_the_type_that_the_gpu_has(native, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert precision_of(read_recipe(find_recipe("cifar10-full"), {}), GPU) == expected


def test_a_device_that_allocates_and_cannot_compute_is_passed_over(monkeypatch, capsys):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))
    assert hardware.pick_device() == torch.device("cpu")
    assert "Running on the CPU" in capsys.readouterr().err
    with pytest.raises(SattnError, match="Try --device cpu"):
        hardware.pick_device("meta")


def test_compiling_needs_pythons_headers(tmp_path, monkeypatch):
    monkeypatch.setattr("sysconfig.get_path", lambda _: tmp_path)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert not hardware.can_compile(torch.device("cpu"))
    (tmp_path / "Python.h").touch()
    assert hardware.can_compile(torch.device("cpu"))


def test_full_precision_leaves_the_users_flags_as_they_were():
    flags = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    with ExitStack() as stack:
        for one, value in zip(flags, ("ieee", "tf32"), strict=True):
            stack.callback(setattr, one, "fp32_precision", one.fp32_precision)
            one.fp32_precision = value
        with hardware.full_precision(GPU):
            assert [one.fp32_precision for one in flags] == ["ieee", "ieee"]
        assert [one.fp32_precision for one in flags] == ["ieee", "tf32"]


def test_any_command_says_that_memory_ran_out(run, data, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Classifier, "outputs", full)
    with pytest.raises(SattnError, match="ran out of memory"):
        CliRunner().invoke(app, ["eval", str(run.model), str(data)], catch_exceptions=False)
