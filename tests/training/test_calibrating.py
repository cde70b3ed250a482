import csv
import json
import shutil

import numpy as np
import pytest
import timm
import torch
from scipy.stats import binomtest

import timm_sattn
from tests.making import TINY, command, plain_timm_logits, stirred, train_tiny
from timm_sattn import SattnError
from timm_sattn.tasks import SingleLabel
from timm_sattn.tasks.confidence import THRESHOLDS, precision_floors
from timm_sattn.tasks.sheet import Sheet
from timm_sattn.training.calibrating import Answers, calibrated, divide_logits, fit_temperature


def answers(count, temperature=1.0, seed=0):
    """Labels that are drawn from the logits, which are then put off by the temperature."""
    torch.manual_seed(seed)
    logits = 4 * torch.randn(count, 5)
    targets = torch.multinomial(logits.softmax(1), 1)[:, 0]
    return Answers(Sheet([logits * temperature]), targets, 5, np.arange(count), "val")


@pytest.mark.parametrize("true", [0.5, 2])
def test_many_answers_find_the_temperature_and_few_stay_near_one(true):
    assert fit_temperature(SingleLabel(), answers(5000, true)) == pytest.approx(true, rel=0.06)
    few = [abs(np.log(fit_temperature(SingleLabel(), answers(4, true, s)))) for s in range(20)]
    assert np.mean(few) < 0.6 * np.log(2)


def test_the_floor_is_clopper_and_pearsons_and_counts_groups():
    right, ones = np.arange(200) < 190, np.ones(200)
    level = 1 - 0.05 / len(THRESHOLDS)
    for size in (1, 5):
        exact = binomtest(190 // size, 200 // size, alternative="greater").proportion_ci(level).low
        floors = dict(precision_floors(ones * 0.9, right, ones, np.arange(200) // size))
        assert (floors[0.9], floors[0.95]) == pytest.approx((exact, 0), abs=1e-4)


def test_a_threshold_keeps_its_promise_on_new_images():
    [(_, logits)], targets = (new := answers(20_000, seed=99)).logits.rows(), new.targets
    probs, guesses = logits.softmax(1).max(1)
    for seed in range(20):
        threshold = calibrated(
            SingleLabel(), answers(1000, seed=seed), 1.0
        ).calibration.threshold_for(0.9)
        assert (guesses == targets)[probs >= threshold].float().mean() > 0.9
        assert (probs >= threshold).float().mean() > 0.3


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("resnet18", TINY),
        ("deit_tiny_distilled_patch16_224", {"depth": 1, "img_size": 64}),
        ("multigrain_streamlined_resnet50", TINY),
    ],
)
def test_the_head_takes_the_temperature(name, args):
    model, images = (
        stirred(timm.create_model(name, num_classes=3, **args)),
        torch.randn(2, 3, 64, 64),
    )
    before = model(images)
    assert divide_logits(model, 0.5, (3, 64, 64))
    torch.testing.assert_close(model(images), 2 * before)


def test_plain_timm_gets_the_temperature(run, data, tmp_path):
    raw = train_tiny(data, tmp_path / "raw", {"epochs": 8, "sattn.calibrate": False})
    files = sorted(data.glob("test/*/*"))
    ours, theirs = (plain_timm_logits(f"local-dir:{one.model}", files) for one in (run, raw))
    temperature = timm_sattn.load(run.model).task.calibration.temperature
    assert temperature < 0.95
    torch.testing.assert_close(ours * temperature, theirs, atol=1e-4, rtol=1e-4)
    assert run.scores.ece < raw.scores.ece
    assert "assume that all classes are equally common" in (run.model / "README.md").read_text()
    with pytest.raises(SattnError, match="no checked answers"):
        timm_sattn.predict(raw.model, files, min_precision=0.5)


def test_predict_says_unsure_or_what_precision_it_can_give(run, data, tmp_path):
    with pytest.raises(
        SattnError, match=r"9 checked answers support a precision of 0\.5\d+ at most"
    ):
        timm_sattn.predict(run.model, data / "test", min_precision=0.95)
    with pytest.raises(SattnError, match=r"a share such as 0\.95"):
        timm_sattn.predict(run.model, data / "test", min_precision=95)
    probs = sorted(one.probs[0] for one in timm_sattn.predict(run.model, data / "test"))
    folder = shutil.copytree(run.model, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    floors = [[0, 0.8], [(probs[3] + probs[4]) / 2, 0.96], [0.9999, 0.99]]
    config["timm_sattn"]["task"]["calibration"]["floors"] = floors
    (folder / "config.json").write_text(json.dumps(config))
    done = command("predict", folder, data / "test", "--min-precision", 0.95, "--csv", "--topk", 1)
    rows = sorted(csv.DictReader(done.stdout.splitlines()), key=lambda row: float(row["prob_1"]))
    assert [row["certainty"] for row in rows] == ["unsure"] * 4 + ["sure"] * 11
