import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from timm.models import save_for_hf

import timm_sattn
from tests.making import TINY, class_folders, picture, plain_timm_logits, stirred, write_table
from timm_sattn.layers.bilinear import MomentPool
from timm_sattn.models.fine_grained.probe import BilinearProbe, width_for
from timm_sattn.storage.run_folder import read_run
from timm_sattn.training import closed_form, probe, strategy
from timm_sattn.training.loop import Trainer

BACKBONES = {
    "resnet50": TINY,
    "convnext_tiny": {"depths": [1] * 4, "dims": [8, 16, 16, 16], "ls_init_value": 0.5},
    "test_vit": {"img_size": 56, "patch_size": 14, "depth": 4},
    "test_efficientnet": {},
}


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    """Small networks with random weights, as folders that stand for pretrained ones."""
    root = tmp_path_factory.mktemp("backbones")
    for name, args in BACKBONES.items():
        save_for_hf(stirred(timm.create_model(name, **args)), root / name, safe_serialization=True)
    return root


@pytest.fixture
def default(backbones, monkeypatch):
    monkeypatch.setattr(strategy, "PROBE_BACKBONE", str(backbones / "resnet50"))
    monkeypatch.setattr(probe, "SECOND_BACKBONE", str(backbones / "test_vit"))


def probed(data, out, model, **options):
    return timm_sattn.train(data, out, model=model, recipe="probe", device="cpu", **options)[0]


def test_the_pool_is_the_rooted_covariance_of_whitened_positions():
    maps = torch.randn(6, 12, 5, 4, generator=torch.Generator().manual_seed(0))
    pool = MomentPool(12, 4)
    pool.adapt(maps)
    z = pool.project(torch.nn.functional.layer_norm(maps.movedim(1, 3), [12]).movedim(3, 1))
    assert z.mean((0, 2, 3)).abs().max() < 1e-5
    products = torch.einsum("ahw,bhw->ab", z[0], z[0])[*torch.triu_indices(4, 4)]
    rooted = products.sign() * products.abs().sqrt()
    torch.testing.assert_close(pool(maps)[0], rooted / rooted.norm(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", BACKBONES)
def test_any_backbone_gives_a_folder_that_every_command_takes(backbones, data, tmp_path, name):
    parent = shutil.copytree(backbones / name, tmp_path / "parent")
    run = probed(data, tmp_path / "run", parent)
    frozen = load_file(parent / "model.safetensors")
    shutil.rmtree(parent)
    assert (run.scores.top1, run.kept_epoch, run.history) == (100, 0, [])
    for key, value in load_file(run.model / "model.safetensors").items():
        assert not key.startswith("backbones.") or torch.equal(value, frozen[key[12:]])
    files, source = sorted(data.glob("test/*/0.png")), f"local-dir:{run.model}"
    expected = plain_timm_logits(source, files).softmax(1).amax(1).tolist()
    for model in (run.model, timm_sattn.export(run.model, tmp_path / "a.onnx").file):
        assert [r.probs[0] for r in timm_sattn.predict(model, files)] == pytest.approx(
            expected, abs=1e-3
        )
    assert timm_sattn.load(run.model).explain(files[0]).heat.max() > 0.5
    assert timm_sattn.compare(run.folder, tmp_path / "a.html").table()[1][2] == "100.00"
    model = timm.create_model(source, pretrained=True).eval()
    images = torch.randn(1, *model.pretrained_cfg["input_size"])
    model.reset_classifier(0)
    assert model(images).shape[1] == timm_sattn.load(run.model).embed(files[0]).shape[1]
    [last] = timm.create_model(source, pretrained=True, features_only=True, out_indices=[-1])(
        images
    )
    assert last.ndim == 4


def test_the_map_points_at_what_decides(backbones, tmp_path):
    for number in range(40):
        image = picture(number, (64, 64)).convert("L").convert("RGB")
        corner = 8 + 32 * (number // 2 % 2)
        image.paste(("red", "blue")[number % 2], (corner, 8, corner + 16, 24))
        (tmp_path / f"data/{number % 2}").mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / f"data/{number % 2}/{number}.png")
    classifier = timm_sattn.load(
        probed(tmp_path / "data", tmp_path / "run", "resnet18", img_size=128).model
    )
    left, right = (classifier.explain(tmp_path / f"data/0/{n}.png").heat for n in (0, 2))
    assert left[:64, :64].mean() > 1.5 * left[:64, 64:].mean()
    assert right[:64, 64:].mean() > 1.5 * right[:64, :64].mean()


def test_the_estimate_leaves_groups_out_and_the_probabilities_admit_it(backbones, tmp_path):
    """Each patient's photos look alike, and the labels are drawn by lot."""
    chance, rows = np.random.default_rng(0), []
    for patient in range(40):
        scene, label = np.asarray(picture(patient)), chance.integers(2)
        for shot in range(3):
            pixels = (scene + chance.normal(0, 12, scene.shape) + 9 * shot).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{patient}-{shot}.png")
            rows.append((f"{patient}-{shot}.png", label, patient))
    table = write_table(tmp_path / "a.csv", "path,label,group", rows)
    run = probed(table, tmp_path / "run", "resnet18", img_size=64)
    assert run.probe["left_out"] < 70
    assert timm_sattn.predict(run.model, picture(99))[0].probs[0] < 0.8
    assert (run.scores.split, run.scores.chose_checkpoint) == ("val", 0)


def test_a_rare_class_counts_as_much_and_streaming_learns_the_same(
    backbones, tmp_path, monkeypatch
):
    class_folders(tmp_path / "data/train", ["a"], 80)
    class_folders(tmp_path / "data/train", ["c", "b"], 3, seed=1)
    shutil.rmtree(tmp_path / "data/train/c")
    class_folders(tmp_path / "data/test", ["a", "b"], 10, seed=2)
    for landmarks in (3000, 20):
        monkeypatch.setattr(closed_form, "LANDMARKS", landmarks)
        run = probed(
            tmp_path / "data", tmp_path / f"{landmarks}", backbones / "resnet50", img_size=64
        )
        assert (run.scores.mean_per_class, run.recipe["sattn"]["train_on_val"]) == (100, True)


def test_multi_label(backbones, tmp_path):
    rows = []
    for number in range(80):
        has = [number >> bit & 1 for bit in range(3)]
        picture(number, colour=[30 + 190 * on for on in has]).save(tmp_path / f"{number}.png")
        rows.append((f"{number}.png", "train" if number < 56 else "test", *has))
    table = write_table(tmp_path / "a.csv", "path,split,r,g,b", rows)
    run = probed(
        table, tmp_path / "run", backbones / "resnet50", label_column=list("rgb"), img_size=64
    )
    assert run.scores.macro_f1 > 95


@pytest.mark.parametrize("name", ["resnet18", "convnext_tiny"])
def test_with_1000_classes_the_head_is_no_larger_than_the_backbone(name):
    with torch.device("meta"):
        network = timm.create_model(name, num_classes=0)
        model = BilinearProbe(network, width=width_for(network, 1000), num_classes=1000)
    assert 0.8 < model.heads[0].weight.numel() / sum(p.numel() for p in network.parameters()) <= 1


def test_with_no_flags_few_images_are_only_probed(default, data, tmp_path, monkeypatch):
    fit = closed_form.HeadFitter.fit

    def favouring_more_blocks(self, mix, count=None):
        return probe.replace(fit(self, mix, count), loss=-len(mix))

    monkeypatch.setattr(closed_form.HeadFitter, "fit", favouring_more_blocks)
    [run] = timm_sattn.train(data, tmp_path / "run")
    args = json.loads((run.model / "config.json").read_bytes())["model_args"]
    assert (run.history, run.scores.top1, args["second_backbone"]["model_name"]) == (
        [],
        100,
        "test_vit",
    )
    assert timm_sattn.train(data, tmp_path / "run") == [run]
    exported = timm_sattn.export(run.model, tmp_path / "a.onnx").file
    assert timm_sattn.evaluate(exported, data).loss == pytest.approx(run.scores.loss, abs=1e-3)
    other = class_folders(tmp_path / "other", "ab", seed=9)
    [child] = timm_sattn.train(other, tmp_path / "child", model=run.model, epochs=1)
    assert (child.labels, child.scores.top1) == (["a", "b"], 100)


def test_an_interrupted_run_leaves_its_probe_and_resumes_exactly(
    default, data, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    options = {"epochs": 2, "img_size": 32, "settings": {"sattn.second_backbone": False}}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "fit", interrupt)
        timm_sattn.train(data, tmp_path / "run", **options)
    saved = (tmp_path / "run/model/model.safetensors").read_bytes()
    assert timm_sattn.evaluate(tmp_path / "run", data).top1 == 100
    [run] = timm_sattn.train(data, tmp_path / "run", **options)
    assert (len(run.history), run.kept_epoch) == (2, 0)
    assert (run.model / "model.safetensors").read_bytes() == saved
    [unbroken] = timm_sattn.train(data, tmp_path / "unbroken", **options)
    assert [row["train_loss"] for row in run.history] == [
        row["train_loss"] for row in unbroken.history
    ]


@pytest.mark.parametrize(("gained", "kept"), [(1, False), (5, True)])
def test_fine_tuning_is_kept_only_if_clearly_better(
    default, data, tmp_path, monkeypatch, gained, kept
):
    answers = iter([np.arange(9) < 3, np.arange(9) < 3 + gained])
    monkeypatch.setattr(Trainer, "right", lambda _: next(answers))
    [run] = timm_sattn.train(data, tmp_path, epochs=1, img_size=32)
    assert run.kept_epoch == kept


@pytest.mark.parametrize("head", ["fitted", "random"])
def test_a_named_model_stays_itself_and_starts_from_a_fitted_head(data, tmp_path, head):
    settings = {"warmup_lr": 0, "sattn.gentle": True} | (
        {"sattn.head": head} if head == "random" else {}
    )
    [run] = timm_sattn.train(data, tmp_path, model="resnet18", epochs=1, lr=1e-9, settings=settings)
    assert (run.recipe["sattn"]["head"], run.recipe["lr"], run.kept_epoch) == (head, 1e-9, 1)
    assert timm_sattn.load(run.model).config.architecture == "resnet18"
    assert (run.scores.loss < 0.7) == (head == "fitted")


@pytest.mark.parametrize(
    ("minutes", "timing", "size", "epochs"),
    [(100, 0, 64, 50), (1, 0, 64, 12), (1, 20, 64, 7), (0.1, 0, 32, 4)],
)
def test_minutes_settle_the_size_and_the_epochs_for_good(
    data, tmp_path, monkeypatch, minutes, timing, size, epochs
):
    clock = SimpleNamespace(perf_counter=iter([0, timing]).__next__)
    monkeypatch.setattr("timm_sattn.training.deadline.time", clock)
    monkeypatch.setattr("timm_sattn.training.deadline._seconds_per_image", lambda *_: 0.1)
    monkeypatch.setattr(Trainer, "fit", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    settings = {"pretrained": False, "model_kwargs": TINY}
    with pytest.raises(KeyboardInterrupt):
        timm_sattn.train(data, tmp_path, minutes=minutes, settings=settings, device="cpu")
    recipe = read_run(tmp_path).recipe
    assert (recipe["input_size"][1], recipe["epochs"]) == (size, epochs)
