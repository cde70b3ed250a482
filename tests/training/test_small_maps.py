import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from timm_sattn.training import small_maps

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))


@given(pairs, pairs, st.tuples(st.integers(0, 2), st.integers(0, 2)), st.integers(3, 7))
def test_the_product_and_its_gradients_are_the_convolutions(kernel, stride, padding, side):
    torch.manual_seed(0)
    shapes = (2, 3, side, side + 1), (4, 3, *kernel), (4,)
    tensors = [torch.randn(shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    outputs = [conv(*tensors, stride, padding) for conv in (small_maps.conv_as_product, F.conv2d)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), tensors) for y in outputs))


def test_only_plain_wide_convolutions_are_replaced(monkeypatch):
    monkeypatch.setattr(small_maps, "conv_as_product", lambda *_: "product")
    layers = [
        nn.Conv2d(1024, 512, 1, **extra)
        for extra in ({}, {"groups": 2}, {"dilation": 2}, {"padding": "same"})
    ]
    with small_maps.SmallMapsAsProducts():
        outputs = [layer(torch.ones(1, 1024, 2, 2)) for layer in [*layers, nn.Conv2d(1024, 8, 1)]]
    assert [isinstance(output, str) for output in outputs] == [True, False, False, False, False]


@given(
    st.tuples(*[st.sampled_from([3, 5, 7])] * 2), st.tuples(*[st.integers(1, 7)] * 2), st.booleans()
)
def test_a_depthwise_layer_keeps_its_values_and_gradients(kernel, size, bias):
    torch.manual_seed(0)
    padding = tuple(side // 2 for side in kernel)
    layer = nn.Conv2d(3, 3, kernel, padding=padding, groups=3, bias=bias).double()
    x = torch.randn(2, 3, *size, dtype=torch.double, requires_grad=True)
    assert small_maps.is_plain_depthwise(layer)
    outputs, tensors = [small_maps.depthwise_forward(layer, x), layer(x)], [x, *layer.parameters()]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), tensors) for y in outputs))


@pytest.mark.parametrize(
    "change",
    [
        {"stride": 2},
        {"dilation": 2},
        {"padding": 0},
        {"groups": 2},
        {"out_channels": 8},
        {"padding_mode": "reflect"},
    ],
)
def test_other_depthwise_layers_are_left_alone(change):
    usual = {"out_channels": 4, "kernel_size": 7, "padding": 3, "groups": 4}
    assert not small_maps.is_plain_depthwise(nn.Conv2d(4, **usual | change))
