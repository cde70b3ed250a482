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
