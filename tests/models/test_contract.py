"""What timm promises of a model, for every name that we register."""

import pytest
import timm
import torch
from timm.optim import param_groups_layer_decay
from timm.utils import reparameterize_model
from torchvision.models.feature_extraction import create_feature_extractor

from tests.making import TINY, stirred
from timm_sattn.models.registered import BACKBONES

pytestmark = pytest.mark.parametrize(
    "name", [n for n, (plain, *_) in BACKBONES.items() if "resnet" in plain]
)
IMAGES = torch.randn(2, 3, 64, 48, generator=torch.Generator().manual_seed(0))


def tiny(name, **options):
    return stirred(timm.create_model(name, **TINY, **options))


def test_it_is_listed_with_weights(name):
    assert {f"{name}.a1_in1k", f"{name}.tv_in1k"} <= set(timm.list_pretrained(f"{name}*"))
    assert timm.get_pretrained_cfg(name).tag == "a1_in1k"


def test_classes_and_channels(name):
    model = tiny(name, num_classes=7, in_chans=1)
    assert model(IMAGES[:, :1]).shape == (2, 7)
    model.reset_classifier(0)
    assert torch.equal(model(IMAGES[:, :1]), model.forward_features(IMAGES[:, :1]).mean((2, 3)))


def test_features_only_equals_intermediates(name):
    model, pyramid = tiny(name), tiny(name, features_only=True)
    pyramid.load_state_dict({k: v for k, v in model.state_dict().items() if not k.startswith("fc")})
    assert pyramid.feature_info.reduction() == [2, 4, 8, 16, 32]
    torch.testing.assert_close(pyramid(IMAGES), model.forward_intermediates(IMAGES)[1])


def test_gradient_checkpointing_changes_no_gradient(name):
    model, gradients = tiny(name), []
    for enabled in (False, True):
        model.set_grad_checkpointing(enabled)
        model.zero_grad()
        model(IMAGES).square().sum().backward()
        gradients.append([parameter.grad.clone() for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_drop_path_acts_only_in_training(name):
    model = tiny(name, drop_path_rate=0.9)
    assert torch.equal(model(IMAGES), model(IMAGES))
    model.train()
    assert len({model(IMAGES).sum().item() for _ in range(10)}) > 1


def test_a_gate_decays_with_its_block(name):
    model = tiny(name)
    groups = param_groups_layer_decay(model, layer_decay=0.5)
    scale = {parameter: group["lr_scale"] for group in groups for parameter in group["params"]}
    assert {scale[p] for p in model.layer2[0].se.parameters()} == {
        scale[model.layer2[0].conv1.weight]
    }
    assert scale[model.layer2[0].conv1.weight] < scale[model.layer3[0].conv1.weight]


@pytest.mark.parametrize("fold", [False, True])
def test_export_fx_and_compile_give_the_same_logits(name, fold):
    model = reparameterize_model(tiny(name)) if fold else tiny(name)
    expected = model(IMAGES)
    torch.testing.assert_close(torch.export.export(model, (IMAGES,)).module()(IMAGES), expected)
    torch.testing.assert_close(create_feature_extractor(model, ["fc"])(IMAGES)["fc"], expected)
    torch.compiler.reset()
    torch.testing.assert_close(
        torch.compile(model, backend="eager", fullgraph=True)(IMAGES), expected
    )


def test_the_fold_is_exact_and_leaves_the_model_alone(name):
    model = tiny(name)
    expected, folded = model(IMAGES), reparameterize_model(model)
    assert not any(isinstance(m, torch.nn.BatchNorm2d) for m in folded.layer1.modules())
    torch.testing.assert_close(folded(IMAGES), expected, atol=1e-4, rtol=0)
    assert torch.equal(model(IMAGES), expected)
