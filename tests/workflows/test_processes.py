"""Runs in real processes: killed, distributed, and with other systems' habits."""

import json
import os
import random
import subprocess
import sys
import time

import pytest
import torch
import yaml
from safetensors.torch import load_file

import timm_sattn
from tests.making import QUICK, class_folders, command, train_tiny
from timm_sattn.storage.atomic import written_aside
from timm_sattn.storage.run_folder import read_run

# Saves at every third step, so that kills also land in mid-epoch and in mid-save.
EAGER_SAVER = """
from timm_sattn.cli import main
from timm_sattn.training import checkpoints, loop
checkpoints.PATIENCE = checkpoints.INTERVAL = 0
loop.CHECK_EVERY = 3
if __name__ == "__main__":
    main()
"""
RANDOM = {"epochs": 12, "mixup": 0.2, "reprob": 0.3, "drop_path": 0.1, "hflip": 0.5}


def train_words(folder, data, script, settings):
    (folder / "script.py").write_text(script)
    (folder / "recipe.yaml").write_text(yaml.safe_dump(QUICK | settings))
    return [
        folder / "script.py",
        "train",
        data,
        "--recipe",
        folder / "recipe.yaml",
        "--device",
        "cpu",
        "--out",
    ]


def outcome(folder):
    run = read_run(folder)
    history = [
        {key: value for key, value in row.items() if key != "seconds"} for row in run.history
    ]
    return (run.model / "model.safetensors").read_bytes(), history, run.kept_epoch, run.scores


def test_a_killed_run_ends_as_the_unbroken_one(data, tmp_path):
    """TIMM_SATTN_KILLS sets the number of runs to kill, each at a random moment of its own."""
    words = [sys.executable, *train_words(tmp_path, data, EAGER_SAVER, RANDOM)]

    subprocess.run([*words, tmp_path / "unbroken"], capture_output=True, check=True)
    chance, resumed = random.Random(0), 0
    for attempt in range(int(os.environ.get("TIMM_SATTN_KILLS", 2))):
        out = tmp_path / f"killed{attempt}"
        # By the run's own progress, since a cold start makes the unbroken run a poor clock.
        mark = f"Epoch {chance.randint(1, RANDOM['epochs'])}/"
        with subprocess.Popen([*words, out], stderr=subprocess.PIPE, text=True) as child:
            next(line for line in child.stderr if line.startswith(mark))
            time.sleep(chance.uniform(0, 0.1))
            child.kill()
        again = subprocess.run([*words, out], capture_output=True, text=True, check=True)
        resumed += "Resuming at step" in again.stderr
        assert outcome(out) == outcome(tmp_path / "unbroken")
    print(f"{resumed} runs went on from a checkpoint")
    assert resumed


def test_a_half_written_record_is_not_taken_for_a_run(data, tmp_path):
    run = train_tiny(data, tmp_path)
    with written_aside(tmp_path / "run.json") as aside:
        aside.write_text("{")
        assert train_tiny(data, tmp_path).scores == run.scores
        assert len(timm_sattn.compare(tmp_path).groups) == 1


WATCHED = """
import os, pathlib, sys
from safetensors.torch import save_file
from timm_sattn.cli import main
from timm_sattn.training.loop import Trainer
here, rank, fit = pathlib.Path(__file__).parent, os.environ["RANK"], Trainer.fit

def fit_and_dump(self, on_epoch):
    result = fit(self, on_epoch)
    save_file({k: v.contiguous() for k, v in self.model.state_dict().items()}, here / f"rank{rank}")
    return result

def watch(event, args):
    if event == "os.rename" and str(args[1]).startswith(sys.argv[-1]):
        (here / f"writer{rank}").touch()

Trainer.fit = fit_and_dump
sys.addaudithook(watch)
main()
"""


def test_two_processes_on_loopback(data, tmp_path):
    words = train_words(tmp_path, data, WATCHED, {"epochs": 10})
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        [*torchrun, *words, tmp_path / "run"],
        capture_output=True,
        text=True,
        env=os.environ | loopback,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    run = read_run(tmp_path / "run")
    first, saved = load_file(tmp_path / "rank0"), load_file(run.model / "model.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "rank1"), first, atol=0, rtol=0)
    temperature = timm_sattn.load(run.model).task.calibration.temperature
    head = {key: first[key] / temperature for key in ("fc.weight", "fc.bias")}
    torch.testing.assert_close(saved, first | head, atol=0, rtol=0)
    assert {row["val_images"] for row in run.history} == {9}
    assert [file.name for file in tmp_path.glob("writer*")] == ["writer0"]
    assert done.stdout.count("Test accuracy") == 1
    assert run.scores.top1 > 80


UNGUARDED = """
import sys, timm_sattn
print("begun")
timm_sattn.prepare(*sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers are new interpreters")
def test_a_script_needs_no_main_guard_on_linux(tmp_path):
    data = class_folders(tmp_path / "many", ["red", "green"], 1100, size=(8, 8))
    (script := tmp_path / "script.py").write_text(UNGUARDED)
    words = [sys.executable, script, data, tmp_path / "out"]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout.count("begun") == 1
    assert len(list(tmp_path.glob("out/*/*/*.png"))) == 2200


SPAWNING = """
import multiprocessing, os
from timm_sattn.cli import main
from timm_sattn.data import decoding
os.symlink = os.link = None
decoding.worker_count = lambda samples: int(len(samples) > 20)
if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="sets a Linux locale")
def test_spawned_workers_no_links_and_an_ascii_locale(tmp_path):
    data = class_folders(tmp_path / "données", ["café", "犬"], 14)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    words = train_words(tmp_path, data, SPAWNING, {})
    subprocess.run(
        [sys.executable, *words, tmp_path / "run"], env=os.environ | ascii_only, check=True
    )
    assert json.loads((tmp_path / "run/model/config.json").read_bytes())["label_names"] == [
        "café",
        "犬",
    ]
    done = command("predict", tmp_path / "run", data / "犬/0.png", "--csv", env=ascii_only)
    assert {"café", "犬", str(data / "犬/0.png")} <= set(done.stdout.splitlines()[1].split(","))
