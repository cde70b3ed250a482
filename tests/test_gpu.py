"""What differs on a GPU: CUDA graphs, 16-bit types, and float32 that is really float32."""

import copy

import pytest
import timm
import torch

import timm_sattn
from tests.making import TINY, plain_timm_logits, stirred, train_tiny
from timm_sattn.tasks import SingleLabel
from timm_sattn.training.checkpoints import Checkpoints
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.step import Stepper

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", ["streamlined_resnet50", "cbam_resnet50", "eca_resnet50"])
def test_a_replayed_graph_learns_as_plain_steps_do(name):
    start = stirred(timm.create_model(name, num_classes=3, **TINY)).train()
    batches = [(torch.randn(16, 3, 64, 64), torch.randint(3, (16,))) for _ in range(4)]
    losses = {}
    for replays in (True, False):
        recipe = Recipe(opt="sgd", lr=0.01, amp=False)
        stepper = Stepper(
            copy.deepcopy(start), recipe, SingleLabel(), Processes(torch.device("cuda:0"))
        )
        assert stepper.replays
        stepper.replays = replays
        losses[replays] = [float(stepper.step(x.cuda(), y.cuda())) for x, y in batches]
    assert losses[True] == pytest.approx(losses[False], abs=5e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"amp_dtype": "float16", "clip_grad": 5},
        {"model_kwargs": TINY | {"rank": 4}, "mixup": 0.2, "reprob": 0.2, "drop_path": 0.1},
    ],
)
def test_a_run_learns_and_scores_the_same_on_a_cpu(data, tmp_path, settings):
    run = train_tiny(data, tmp_path, {"epochs": 12} | settings, device="cuda")
    assert run.scores.top1 > 80
    on_cpu = timm_sattn.evaluate(run.model, data, device="cpu")
    assert (on_cpu.top1, on_cpu.loss) == (run.scores.top1, pytest.approx(run.scores.loss, abs=1e-4))
    file = data / "test/red/0.png"
    expected = plain_timm_logits(f"local-dir:{run.model}", [file]).softmax(1).max()
    [result] = timm_sattn.predict(run.model, file, device="cuda")
    assert result.probs[0] == pytest.approx(float(expected), abs=1e-4)


@pytest.mark.parametrize("method", ["bilinear", "racnn", "barm", "multigrain"])
def test_a_fine_grained_model_learns_and_scores_the_same_on_a_cpu(method, data, tmp_path):
    settings, name = {"epochs": 12, "img_size": 64}, f"{method}_streamlined_resnet50"
    run = train_tiny(data, tmp_path, settings, model=name, device="cuda")
    assert run.scores.top1 > 80
    on_cpu = timm_sattn.evaluate(run.model, data, device="cpu")
    assert (on_cpu.top1, on_cpu.loss) == (run.scores.top1, pytest.approx(run.scores.loss, abs=1e-3))


@pytest.mark.parametrize(
    "flags", [{}, {"epochs": 1}, {"model": "ram", "epochs": 3}, {"model": "convnext_tiny.fb_in22k"}]
)
def test_a_probe_a_glimpse_model_and_a_fitted_head_score_the_same_on_a_cpu(flags, data, tmp_path):
    [run] = timm_sattn.train(data, tmp_path, device="cuda", **flags)
    on_cpu = timm_sattn.evaluate(run.model, data, device="cpu")
    assert (on_cpu.top1, on_cpu.loss) == (run.scores.top1, pytest.approx(run.scores.loss, abs=1e-2))


def test_a_run_begun_on_a_gpu_resumes(data, tmp_path, monkeypatch):
    save = Checkpoints.save

    def save_and_die(self, position):
        save(self, position)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", save_and_die)
        train_tiny(data, tmp_path, {"epochs": 12}, device="cuda")
    run = train_tiny(data, tmp_path, {"epochs": 12}, device="cuda")
    assert [row["epoch"] for row in run.history] == list(range(1, 13))
    assert run.scores.top1 > 80
