import pytest
import timm
import torch
from PIL import Image
from timm.models import save_for_hf
from timm.utils import reparameterize_model
from torchvision.models.feature_extraction import create_feature_extractor

import timm_sattn
from tests.making import QUICK, TINY, plain_timm_logits, stirred
from timm_sattn import SattnError
from timm_sattn.layers import GATES, Gate, StreamlinedGate
from timm_sattn.models.gating import install

IMAGES = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
NEXT = {"depths": [1, 1, 1, 1], "dims": [8, 8, 16, 16]}
NETWORKS = {
    "resnet18": TINY,
    "resnet50d": TINY,
    "resnext50_32x4d": {"layers": [1] * 4, "channels": [16] * 4},
    "wide_resnet50_2": TINY,
    "convnext_tiny": NEXT | {"ls_init_value": 0.5},
    "convnextv2_atto": NEXT,
}


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("name", NETWORKS)
def test_gates_start_neutral_learn_fold_and_load_back(name, gate, tmp_path):
    model = stirred(timm.create_model(name, **NETWORKS[name]))
    plain = model(IMAGES)
    assert timm_sattn.add_gates(model, gate) is model
    torch.testing.assert_close(model(IMAGES), plain, atol=1e-4, rtol=0)
    model(IMAGES).square().sum().backward()
    gates = [module for module in model.modules() if isinstance(module, Gate)]
    assert [any(p.grad.any() for p in gate.parameters()) for gate in gates] == [True] * 4
    expected = stirred(model)(IMAGES)
    torch.testing.assert_close(reparameterize_model(model)(IMAGES), expected, atol=1e-4, rtol=0)
    save_for_hf(model, tmp_path, safe_serialization=True)
    again = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()
    assert torch.equal(again(IMAGES), expected)
    pyramid = timm.create_model(f"local-dir:{tmp_path}", pretrained=True, features_only=True).eval()
    torch.testing.assert_close(pyramid(IMAGES), model.forward_intermediates(IMAGES)[1])


@pytest.mark.parametrize(
    ("name", "gate", "cause"),
    [
        ("test_vit", "eca", "ResNets .* and ConvNeXts, and test_vit is none"),
        ("res2net50_26w_4s", "eca", "is none of them"),
        ("seresnet18", "eca", "has gates already"),
        ("resnet18", "se", "Use streamlined, cbam, eca"),
    ],
)
def test_what_takes_no_gate_is_named(name, gate, cause):
    with torch.device("meta"), pytest.raises(SattnError, match=cause):
        timm_sattn.add_gates(timm.create_model(name), gate)


class OtherWeights(StreamlinedGate):
    def channel_weights(self, x, mean):
        return 2 * super().channel_weights(x, mean)


class OtherForward(StreamlinedGate):
    def forward(self, x, mean=None):
        return super().forward(x) + 1


@pytest.mark.parametrize("gate", [OtherWeights, OtherForward])
def test_a_subclass_with_another_formula_is_folded_by_that(gate):
    model = stirred(install(timm.create_model("resnet50", **TINY), gate))
    torch.testing.assert_close(
        reparameterize_model(model)(IMAGES), model(IMAGES), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("plain", "tag"), [("resnet18", "a1_in1k"), ("convnext_tiny", "fb_in22k")])
def test_the_registered_ones_are_their_plain_networks(plain, tag):
    args = {"resnet18": TINY, "convnext_tiny": NETWORKS["convnext_tiny"]}[plain]
    theirs = stirred(timm.create_model(f"{plain}.{tag}", **args))
    overlay = {"state_dict": theirs.state_dict()}
    ours = timm.create_model(f"streamlined_{plain}", True, pretrained_cfg_overlay=overlay, **args)
    assert ours.pretrained_cfg["hf_hub_id"].partition("@")[0] == f"timm/{plain}.{tag}"
    torch.testing.assert_close(ours.eval()(IMAGES), theirs(IMAGES), atol=1e-4, rtol=0)


def test_a_gated_convnext_exports_and_traces():
    model = stirred(timm.create_model("streamlined_convnext_tiny", **NETWORKS["convnext_tiny"]))
    expected = model(IMAGES)
    torch.testing.assert_close(torch.export.export(model, (IMAGES,)).module()(IMAGES), expected)
    traced = create_feature_extractor(
        model, ["head.fc"], tracer_kwargs={"leaf_modules": timm.layers.get_notrace_modules()}
    )
    torch.testing.assert_close(traced(IMAGES)["head.fc"], expected)


def test_a_study_pairs_each_gate_with_its_own_plain_network(data, tmp_path):
    options = {"model": ["streamlined_resnet50", "resnet18"], "settings": QUICK}
    runs = timm_sattn.train(data, tmp_path, gate=["none", "cbam"], **options)
    assert [(group.name, group.baseline) for group in runs.comparison.groups] == [
        ("resnet50.a1_in1k", None),
        ("resnet50.a1_in1k + cbam", "resnet50.a1_in1k"),
        ("resnet18", "resnet50.a1_in1k"),
        ("resnet18 + cbam", "resnet18"),
    ]
    assert not any("recipes differ" in warning for warning in runs.comparison.warnings)
    more = timm_sattn.train(data, tmp_path, gate=["none", "cbam", "eca"], **options)
    assert (more[:2], len(more)) == (runs[:2], 6)


def test_a_gated_convnext_goes_through_every_command(data, tmp_path):
    settings = QUICK | {"model_kwargs": NETWORKS["convnext_tiny"], "img_size": 64}
    [run] = timm_sattn.train(
        data, tmp_path / "run", model="convnext_tiny", gate="cbam", settings=settings
    )
    file = data / "test/red/0.png"
    hub = timm_sattn.publish(run.model, "alice/a", dry_run=tmp_path / "hub")
    expected = plain_timm_logits(f"local-dir:{hub}", [file]).softmax(1).max().item()
    for model in (run.model, timm_sattn.export(run.model, tmp_path / "a.onnx").file):
        assert timm_sattn.predict(model, file)[0].probs[0] == pytest.approx(expected, abs=1e-4)
    card = (tmp_path / "hub/README.md").read_text(encoding="utf-8")
    assert ("CBAM" in card, "A ConvNet for the 2020s" in card, "Residual" in card) == (
        True,
        True,
        False,
    )
    drawn = timm_sattn.explain(file, run.model, tmp_path / "a.png", attention=True)
    assert Image.open(drawn.file).width == 10 + 4 * 234
