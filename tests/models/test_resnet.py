import subprocess
import sys

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.utils import reparameterize_model

from tests.making import TINY, stirred
from timm_sattn import SattnError
from timm_sattn.layers import Gate

IMAGES = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def millions(model):
    return sum(parameter.numel() for parameter in model.parameters()) / 1e6


def from_file(name, state, folder, **options):
    save_file(state, folder / "plain.safetensors")
    overlay = {"file": str(folder / "plain.safetensors")}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)


@pytest.mark.parametrize("gate", ["bounded", "paper"])
@pytest.mark.parametrize(("depth", "size"), [(50, 43.6), (101, 80.4), (152, 110.7)])
def test_parameter_counts_are_the_papers(depth, size, gate):
    with torch.device("meta"):
        model = timm.create_model(f"streamlined_resnet{depth}", num_classes=10, gate=gate)
    assert size <= millions(model) < size + 0.1


@pytest.mark.parametrize("name", ["streamlined_resnet50", "cbam_resnet50", "eca_resnet50"])
def test_pretrained_is_the_plain_resnet_and_every_gate_learns(name):
    model = timm.create_model(name, pretrained=True).eval()
    logits, plain = model(IMAGES), timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    torch.testing.assert_close(logits, plain(IMAGES), atol=1e-4, rtol=0)
    logits.square().sum().backward()
    learning = {key: p.grad.any() for key, p in model.named_parameters() if ".se." in key}
    assert len(learning) >= 16
    assert all(moves for key, moves in learning.items() if ".hidden." not in key)


@pytest.mark.parametrize(("depth", "tag"), [(101, "a1_in1k"), (152, "a1_in1k"), (50, "tv_in1k")])
def test_other_backbones_load_from_a_plain_checkpoint(depth, tag, tmp_path):
    narrow = {"channels": (8, 8, 8, 8)}
    plain = stirred(timm.create_model(f"resnet{depth}", **narrow))
    name = f"streamlined_resnet{depth}.{tag}"
    model = from_file(name, plain.state_dict(), tmp_path, **narrow).eval()
    assert model.pretrained_cfg["hf_hub_id"] == f"timm/resnet{depth}.{tag}"
    assert (
        model.pretrained_cfg["license"] == timm.get_pretrained_cfg(f"resnet{depth}.{tag}").license
    )
    torch.testing.assert_close(model(IMAGES), plain(IMAGES), atol=1e-4, rtol=0)


@pytest.mark.parametrize("num_classes", [1000, 5])
def test_missing_and_foreign_keys_are_errors(num_classes, tmp_path):
    state = timm.create_model("resnet50", **TINY).state_dict()
    options = TINY | {"num_classes": num_classes}
    with pytest.raises(SattnError, match=r"unexpected keys layer5\.weight"):
        from_file("eca_resnet50", state | {"layer5.weight": torch.ones(1)}, tmp_path, **options)
    del state["layer2.0.conv1.weight"]
    with pytest.raises(SattnError, match=r"missing keys layer2\.0\.conv1\.weight"):
        from_file("eca_resnet50", state, tmp_path, **options)


def test_one_gate_does_not_load_anothers_weights(tmp_path):
    state = timm.create_model("streamlined_resnet50", gate="paper", **TINY).state_dict()
    with pytest.raises(SattnError, match="same gate"):
        from_file("streamlined_resnet50", state, tmp_path, num_classes=3, **TINY)


def test_a_checkpoint_with_gates_is_loaded_as_it_is(tmp_path):
    model = stirred(timm.create_model("cbam_resnet50", **TINY))
    again = from_file("cbam_resnet50", model.state_dict(), tmp_path, **TINY).eval()
    assert torch.equal(again(IMAGES), model(IMAGES))


def test_the_fold_of_the_real_model():
    model = timm.create_model("streamlined_resnet50", pretrained=True).eval()
    neutral = model(IMAGES)
    for gate in (module for module in model.modules() if isinstance(module, Gate)):
        stirred(gate).fc.weight.data /= 4
    folded = reparameterize_model(model)
    assert (round(millions(model), 1), round(millions(folded), 1)) == (45.7, 30.6)
    assert (model(IMAGES) - neutral).abs().max() > 0.1
    torch.testing.assert_close(folded(IMAGES), model(IMAGES), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"gate": "paper"}, {"avg_down": True}, {"rank": 4}])
def test_the_fold_with_other_arguments(options):
    model = stirred(timm.create_model("streamlined_resnet50", **TINY, **options))
    folded = reparameterize_model(model)
    torch.testing.assert_close(folded(IMAGES), model(IMAGES), atol=1e-4, rtol=1e-5)


def test_importing_opens_no_connection_and_no_heavy_library():
    script = """
import sys, timm
def refuse(event, _):
    assert not event.startswith("socket."), event
sys.addaudithook(refuse)
before = set(sys.modules)
import timm_sattn
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["timm_sattn"]
