"""The script that rebuilds the zoo, on a few made-up images."""

import base64
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.making import TINY, split_folders
from timm_sattn import hardware
from timm_sattn.models.catalogue import read_catalogue

SCRIPT = Path(__file__).parents[1] / "train_scripts/build_zoo.py"


def test_a_grid_is_recorded_goes_past_a_missing_cell_and_resumes(tmp_path, monkeypatch):
    data = split_folders(tmp_path / "data")
    manifest = {"timm_sattn": {"name": "cifar10", "known": True}}
    (data / "dataset.json").write_text(json.dumps(manifest))
    small = {"pretrained": False, "epochs": 1, "batch_size": 12}
    small |= {f"model_kwargs.{key}": value for key, value in TINY.items()}
    words = [SCRIPT, "--runs", tmp_path / "runs", "--zoo", tmp_path, "--recipe", "paper"]
    words += ["--data", tmp_path / "absent", data, "--models", "resnet50", "streamlined_resnet50"]
    words += [f"--set={key}={value}" for key, value in small.items()]
    monkeypatch.setattr(sys, "argv", [str(word) for word in words])
    monkeypatch.setattr(hardware, "keep_freed_memory", lambda: None)

    def build():
        with pytest.raises(SystemExit, match=r"Not run: resnet50 on \S*absent"):
            runpy.run_path(str(SCRIPT), run_name="__main__")
        return [json.loads(file.read_bytes()) for file in sorted(tmp_path.glob("records/*"))]

    records = build()
    assert [record["recipe"]["model"] for record in records] == [
        "resnet50",
        "streamlined_resnet50",
    ]
    for record in records:
        right = np.unpackbits(np.frombuffer(base64.b64decode(record["right"]), np.uint8), count=15)
        assert 100 * right.mean() == pytest.approx(record["scores"]["top1"])
    assert build() == records  # With their times, so nothing was trained again.


def test_a_command_is_run_packed_and_noted(data, tmp_path, monkeypatch):
    command = "timm-sattn train colours --model ram --epochs 1"
    words = [SCRIPT, "--runs", tmp_path / "runs", "--zoo", tmp_path, "--path", f"colours={data}"]
    monkeypatch.setattr(sys, "argv", [*map(str, words), "--command", command])
    monkeypatch.setattr(hardware, "keep_freed_memory", lambda: None)
    twin_of = runpy.run_path(str(SCRIPT), run_name="__main__")["twin_of"]
    [entry] = read_catalogue(tmp_path).values()
    assert (entry.name, entry.command) == ("ram.colours", command)
    assert entry.config["timm_sattn"]["recipe"]["epochs"] == 1
    taught = "timm-sattn train x --model {} --set kd_model_name=eca_resnet50.ft_x"
    assert twin_of(taught.format("eca_resnet50")) == taught.format("resnet50.a1_in1k")
