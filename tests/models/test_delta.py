import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.making import TINY, stirred
from timm_sattn.models.delta import apply_delta, backbone_checksum, pack_delta
from timm_sattn.models.low_rank import LEFT, RIGHT, merge_factors, merged_state, split_state

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ["streamlined_resnet50", "cbam_resnet50", "eca_resnet50"])
def test_low_rank_training_changes_weights_by_that_rank(name):
    torch.manual_seed(0)
    model = timm.create_model(name, rank=4, zero_init_last=False, **TINY)
    before = {key: value.clone() for key, value in merged_state(model.state_dict()).items()}
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        model(IMAGES).square().mean().backward()
        optimizer.step()
    expected, plain = model.eval()(IMAGES), timm.create_model(name, **TINY).eval()
    plain.load_state_dict(merged_state(model.state_dict()))
    change = plain.layer2[0].conv2.weight - before["layer2.0.conv2.weight"]
    assert torch.linalg.matrix_rank(change.flatten(1), atol=1e-5) == 4
    torch.testing.assert_close(plain(IMAGES), expected)
    merge_factors(model)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_delta_rebuilds_the_model_from_the_backbone():
    model = timm.create_model("cbam_resnet50", rank=4, **TINY)
    backbone = {k: v for k, v in split_state(model.state_dict())[0].items() if ".se." not in k}
    for key, parameter in stirred(model).named_parameters():
        if key.endswith(LEFT):
            parameter.data.normal_(0, 0.05)
        elif ".se." in key and key.endswith("original"):
            parameter.data.zero_()
    rebuilt = timm.create_model("cbam_resnet50", **TINY).eval()
    rebuilt.load_state_dict(apply_delta(backbone, pack_delta(split_state(model.state_dict())[1])))
    torch.testing.assert_close(rebuilt(IMAGES), model(IMAGES), atol=0.02, rtol=0)


@given(st.integers(1, 30), st.integers(1, 8), st.floats(1e-6, 1e3))
def test_rounding_loses_under_two_percent(side, rank, scale):
    torch.manual_seed(0)
    left, right = scale * torch.randn(side, rank), torch.randn(rank, side)
    state = apply_delta({}, pack_delta({f"layer1{LEFT}": left, f"layer1{RIGHT}": right}))
    assert (state["layer1.weight"] - left @ right).norm() <= 0.02 * left.norm() * right.norm()


def test_tiny_and_huge_variances_survive():
    variances = {"bn1.running_var": torch.tensor([1e-12, 1e7])}
    torch.testing.assert_close(apply_delta({}, pack_delta(variances)), variances, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "small"), [("resnet50", TINY), ("convnext_tiny", {"dims": (8, 8, 8, 8)})]
)
def test_the_checksum_covers_all_that_a_delta_leaves_out(name, small):
    model = timm.create_model(f"streamlined_{name}", rank=4, **small)
    frozen = {k: v for k, v in split_state(model.state_dict())[0].items() if ".se." not in k}
    checksum = backbone_checksum(merged_state(model.state_dict()))
    assert frozen and backbone_checksum(frozen) == checksum
    for key, value in frozen.items():
        assert backbone_checksum(frozen | {key: value + 1}) != checksum
