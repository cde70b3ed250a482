"""Each formula against a slow, obvious version, and each model in every workflow."""

import itertools
import math

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F
from torchvision.ops import nms

import timm_sattn
from tests.making import TINY, class_folders, plain_timm_logits, stirred, train_tiny
from timm_sattn import SattnError
from timm_sattn.data.sources import open_dataset
from timm_sattn.layers.bilinear import bilinear_pool
from timm_sattn.layers.regions import best_apart, boxes_around, energy_box
from timm_sattn.models import registry
from timm_sattn.models.fine_grained.barm import feedback_loss
from timm_sattn.models.fine_grained.base import zoom
from timm_sattn.models.fine_grained.racnn import MARGIN, ranking_loss

METHODS = [
    f"{method}_streamlined_resnet50" for method in ("bilinear", "racnn", "barm", "multigrain")
]
IMAGES = torch.randn(2, 3, 96, 128, generator=torch.Generator().manual_seed(0))
seeds = st.integers(0, 99)


@given(seeds, st.sampled_from(["sum", "max"]))
def test_bilinear_pooling(seed, pooling):
    torch.manual_seed(seed)
    first, second = 10 * torch.randn(1, 3, 2, 4), 10 * torch.randn(1, 5, 2, 4)
    outer = torch.stack(
        [torch.outer(first[0, :, y, x], second[0, :, y, x]) for y in range(2) for x in range(4)]
    )
    pooled = (outer.sum(0) if pooling == "sum" else outer.amax(0)).flatten()
    rooted = pooled.sign() * pooled.abs().sqrt()
    torch.testing.assert_close(
        bilinear_pool(first, second, pooling)[0], rooted / rooted.norm(), atol=1e-3, rtol=0
    )


@given(seeds)
def test_ranking_and_feedback_losses(seed):
    torch.manual_seed(seed)
    p, scores = torch.rand(3, 4), torch.randn(3, 4)
    ranked = sum(max(0, p[s, n] - p[s + 1, n] + MARGIN) for s in range(2) for n in range(4)) / 4
    assert ranking_loss(list(p)) == pytest.approx(float(ranked), abs=1e-6)
    pairs = [
        (n, i, j)
        for n, i, j in itertools.product(range(3), range(4), range(4))
        if p[n, i] > p[n, j]
    ]
    fed_back = sum(math.log1p(math.exp(scores[n, j] - scores[n, i])) for n, i, j in pairs) / 48
    assert feedback_loss(scores, p) == pytest.approx(fed_back, abs=1e-6)


@given(seeds)
def test_suppression_is_torchvisions(seed):
    torch.manual_seed(seed)
    anchors, scores = (
        boxes_around(torch.rand(40, 2), 0.2 + 0.3 * torch.rand(40, 2)),
        torch.rand(2, 40),
    )
    assert 0 <= anchors.min() < anchors.max() <= 1
    assert best_apart(scores, anchors, 3, 0.3).tolist() == [
        nms(anchors, row, 0.3)[:3].tolist() for row in scores
    ]


@given(*[st.integers(0, 3)] * 2, *[st.integers(5, 7)] * 2)
def test_the_energy_box_of_a_rectangle_is_that_rectangle(left, top, right, bottom):
    energy = torch.zeros(1, 8, 10)
    energy[0, top:bottom, left:right] = 1
    assert energy_box(energy, 0.1)[0].tolist() == pytest.approx(
        [left / 10, top / 8, right / 10, bottom / 8], abs=1e-4
    )


def test_zoom_cuts_each_box_from_its_own_image_and_is_differentiable():
    boxes = torch.tensor([[0, 0, 0.5, 0.5], [0.5, 0.25, 1, 0.75]]).repeat(2, 1, 1)
    expected = [crop for image in IMAGES for crop in (image[:, :48, :64], image[:, 24:72, 64:])]
    torch.testing.assert_close(zoom(IMAGES, boxes, 0.5), torch.stack(expected))
    box = torch.tensor([[[0.113, 0.231, 0.707, 0.871]]], dtype=torch.double, requires_grad=True)
    assert torch.autograd.gradcheck(lambda b: zoom(IMAGES[:1, :1, :7, :9].double(), b), box)


@pytest.mark.parametrize("name", [n for n in registry.__all__ if n != "bilinear_backbone"])
def test_the_timm_contract(name):
    model = timm.create_model(name, num_classes=7, in_chans=1, drop_path_rate=0.1, **TINY)
    model = stirred(model)
    grey = IMAGES[:, :1]
    assert model(grey).shape == (2, 7)
    torch.testing.assert_close(
        timm.utils.reparameterize_model(model)(grey), model(grey), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(model(grey[:1]), model(grey)[:1], atol=1e-4, rtol=0)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(model, backend="eager")(grey), model(grey))
    pyramid = timm.create_model(name, features_only=True, out_indices=(2, 4), **TINY)
    assert [features.shape[2] for features in pyramid(IMAGES)] == [12, 3]
    model.train().set_grad_checkpointing()
    loss = getattr(model, "training_loss", lambda x, y, criterion: criterion(model(x), y))
    loss(grey, torch.tensor([0, 1]), F.cross_entropy).backward()
    assert [key for key, parameter in model.named_parameters() if parameter.grad is None] == []
    model.reset_classifier(0)
    assert model(grey).shape[1] > 7


@pytest.mark.parametrize("name", METHODS)
def test_a_method_starts_from_its_backbones_weights(name, data):
    model = timm.create_model(name, pretrained=True, backbone="resnet18", num_classes=5)
    plain = timm.create_model("resnet18", pretrained=True)
    assert all(
        torch.equal(one.layer4[1].conv2.weight, plain.layer4[1].conv2.weight)
        for one in model.backbones
    )
    assert model.pretrained_cfg["hf_hub_id"] == "timm/resnet18.a1_in1k"


def test_untrained_heads_never_predict(data):
    with pytest.raises(SattnError, match="no trained classifier"):
        timm_sattn.predict("bilinear_cbam_resnet50", data / "test/red/0.png")


def test_the_bilinear_streams_are_rectified():
    model = timm.create_model(METHODS[0], backbone="resnet18", num_classes=0)
    assert model(IMAGES).min() == 0


@pytest.mark.parametrize("head", [None, "random"])
def test_under_a_fitted_head_it_pools_the_middle_stages(data, tmp_path, head):
    settings = {"pretrained": True, "model_kwargs": {"backbone": "resnet18"}, "sattn.head": head}
    run = train_tiny(data, tmp_path, settings | {"lr": None, "epochs": 1}, model=METHODS[0])
    model = timm.create_model(f"local-dir:{run.model}", pretrained=True)
    assert getattr(model, "stages", [[4]])[0][0] == (4 if head else 3)
    assert head or run.scores.top1 == 100


def test_two_streams_with_vgg_and_cbam():
    options = {
        "backbone": "resnet18",
        "second_backbone": "vgg11",
        "cbam": True,
        "pooling": "max",
        "width": 8,
    }
    model = timm.create_model("bilinear_cbam_resnet50", num_classes=3, **options)
    model(IMAGES).square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert sum(parameter.numel() for parameter in model.parameters()) < 21e6


@pytest.mark.parametrize("name", METHODS)
def test_every_workflow(name, data, tmp_path):
    settings = {"img_size": 64, "mixup": 0.2, "reprob": 0.5, "recount": 3, "sattn.freeze": 1}
    run, file = train_tiny(data, tmp_path / "run", settings, model=name), data / "test/red/0.png"
    timm_sattn.publish(run.model, "alice/a", dry_run=tmp_path / "published")
    expected = (
        plain_timm_logits(f"local-dir:{tmp_path / 'published'}", [file]).softmax(1).max().item()
    )
    assert timm_sattn.predict(run.model, file)[0].probs[0] == pytest.approx(expected, abs=1e-4)
    [maps] = timm_sattn.explain(file, run.model, tmp_path / "map.png", attention=True).maps
    assert maps.probs[0] == pytest.approx(expected, abs=1e-4)
    outline = (np.asarray(Image.open(tmp_path / "map.png")) == (0x56, 0xB4, 0xE9)).all(2).sum()
    assert (outline > 200) == ("bilinear" not in name)
    assert timm_sattn.compare(run.folder, tmp_path / "page.html").groups[0].name == name
    assert timm.create_model(f"local-dir:{run.model}", pretrained=True, num_classes=9).eval()(
        IMAGES
    ).shape == (2, 9)
    pytest.importorskip("onnxruntime")
    exported = timm_sattn.export(run.model, tmp_path / "model.onnx").file
    assert timm_sattn.predict(exported, file)[0].probs[0] == pytest.approx(expected, abs=1e-4)


def test_levels_come_from_the_columns_that_group_the_labels(tmp_path):
    class_folders(tmp_path, "abcd", 4)
    rows = [
        f"{c}/{i}.png,{c},{'xxyy'[n]},{i % 2},all" for n, c in enumerate("abcd") for i in range(4)
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,family,camera,source", *rows]))
    assert open_dataset(tmp_path / "list.csv").levels == {
        "family": dict(zip("abcd", "xxyy", strict=True))
    }
    run = train_tiny(
        tmp_path / "list.csv", tmp_path / "run", model="multigrain_streamlined_resnet50"
    )
    model = timm.create_model(f"local-dir:{run.model}", pretrained=True).eval()
    assert (model.levels, model.regions(IMAGES).shape) == ([[0, 0, 1, 1]], (2, 2, 4))
    look, targets = model.look(IMAGES), torch.tensor([1, 2])
    expected = sum(F.cross_entropy(logits, torch.tensor([0, 1])) for logits in look.evidence) / 4
    torch.testing.assert_close(
        model.own_loss(look, F.one_hot(targets, 4).float(), F.cross_entropy), expected
    )


def test_aircraft_levels(sample):
    levels = open_dataset(sample("aircraft-sample")).levels
    assert (levels["family"]["747-200"], levels["manufacturer"]["A380"]) == ("Boeing 747", "Airbus")
