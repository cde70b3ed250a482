import contextlib

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import timm_sattn
from tests.making import TINY, picture, stirred, train_tiny
from timm_sattn import SattnError, heatmaps
from timm_sattn.inference.attention import read_attention
from timm_sattn.inference.maps import class_maps
from timm_sattn.models.folding import folded

CPU = torch.device("cpu")
IMAGES = torch.randn(3, 3, 96, 128, generator=torch.Generator().manual_seed(0))
CLASSES = torch.tensor([0, 3, 4])


def tiny(name="streamlined_resnet50"):
    torch.manual_seed(0)
    return stirred(timm.create_model(name, num_classes=5, **TINY))


def scaled(heat):
    return heat.relu() / heat.relu().amax((1, 2), keepdim=True).clamp(min=1e-30)


@pytest.mark.parametrize("name", ["resnet50", "streamlined_resnet50", "cbam_resnet50"])
def test_cam_is_the_heads_weights_on_the_last_features(name):
    model = tiny(name)
    expected = scaled(
        torch.einsum("nc,nchw->nhw", model.fc.weight[CLASSES], model.forward_features(IMAGES))
    )
    maps = class_maps(folded(model, CPU), IMAGES, CLASSES)
    assert expected.any()
    torch.testing.assert_close(maps.heat, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(maps.probs, model(IMAGES).softmax(1)[range(3), CLASSES])


@pytest.mark.parametrize("method", ["gradcam", "gradcam++"])
def test_gradient_maps_follow_their_papers(method):
    model = tiny()
    last, (feature,) = model.forward_intermediates(IMAGES, indices=[2])
    (g,) = torch.autograd.grad(model.forward_head(last)[range(3), CLASSES].sum(), feature)
    alpha = (g**2 / (2 * g**2 + feature.sum((2, 3), keepdim=True) * g**3)).nan_to_num()
    weights = g.mean((2, 3)) if method == "gradcam" else (alpha * g.relu()).sum((2, 3))
    expected = scaled((weights[:, :, None, None] * feature).sum(1))
    maps = class_maps(folded(model, CPU), IMAGES, CLASSES, method, stage=2)
    torch.testing.assert_close(maps.heat, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_a_frozen_model_gives_the_same_map_and_is_left_as_it_was(mode, run, data, tmp_path):
    model = tiny().train().requires_grad_(False)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    expected = class_maps(folded(tiny(), CPU), IMAGES, method="gradcam", stage=3).heat
    explained = timm_sattn.explain(
        data / "val/red", run.model, tmp_path / "a.png", method="gradcam", stage=2
    )
    with mode():
        heat = class_maps(folded(model, CPU), IMAGES.clone(), method="gradcam", stage=3).heat
        again = timm_sattn.explain(
            data / "val/red", run.model, tmp_path / "a.png", method="gradcam", stage=2
        )
    assert torch.equal(heat, expected)
    assert torch.equal(again.maps[0].heat, explained.maps[0].heat)
    assert model.training
    assert not any(p.requires_grad or p.grad is not None for p in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_attention_is_what_the_gate_multiplies_by():
    model, seen = tiny("cbam_resnet50"), []
    model.layer2[0].se.register_forward_hook(lambda _, x, y: seen.append((x[0].clone(), y.clone())))
    attention = read_attention(model, IMAGES, stage=2)
    factors = attention.channels[1][:, :, None, None] * attention.spatial[:, None] / 4
    torch.testing.assert_close(seen[0][0] * factors, seen[0][1])
    assert read_attention(tiny("resnet50"), IMAGES) is None


def test_a_map_covers_exactly_what_the_model_saw(data, tmp_path, monkeypatch):
    run = train_tiny(data, tmp_path / "run", {"crop_mode": "center"})
    photo = Image.new("RGB", (500, 334), "red")
    photo.paste("blue", (63, 0, 437, 334))  # The centre crop, and room for the resizing filter.
    photo.save(tmp_path / "photo.png")
    seen, overlay = [], heatmaps.overlay
    monkeypatch.setattr(heatmaps, "overlay", lambda p, heat: seen.append(p) or overlay(p, heat))
    timm_sattn.explain(tmp_path / "photo.png", run.model, tmp_path / "out.png")
    assert seen[0].size == (224, 224)
    assert np.asarray(seen[0])[..., 0].max() < 30
    peak = heatmaps.enlarge(np.eye(4)[:, [2]] @ np.eye(4)[[1]], (200, 200))
    assert np.argwhere(peak == peak.max()).mean(0).tolist() == [124.5, 74.5]


def test_the_grid_has_a_row_an_image_and_a_column_a_map(run, data, tmp_path):
    def size(images, models, **options):
        done = timm_sattn.explain(images, models, tmp_path / "out.png", **options)
        return np.array(Image.open(done.file).size), done.maps

    files = sorted(data.glob("val/red/*"))
    one, _ = size(files[0], run.model)
    three, maps = size(files, [run.model, run.model], label="green", attention=True)
    assert (three - one).tolist() == [3 * 234, 2 * 254]
    assert [m.classes.tolist() for m in maps] == [[1, 1, 1]] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label": "gren"}, "Did you mean 'green'"),
        ({"stage": 2}, "CAM exists only at the last stage"),
        ({"stage": 7, "method": "gradcam"}, "stages 0 to 4"),
        ({"method": "lime"}, "Unknown method"),
        ({"out": "photo.png"}, "did not write it"),
    ],
)
def test_bad_requests(run, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    picture(0).save("photo.png")
    with pytest.raises(SattnError, match=cause):
        timm_sattn.explain("photo.png", run.model, **{"out": "out.png"} | options)
