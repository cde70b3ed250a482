"""Each gate against its formula, written out one image at a time."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tests.making import stirred
from timm_sattn.layers import CbamGate, EcaGate, PaperGate, StreamlinedGate
from timm_sattn.layers.gate import mean_over


def streamlined(gate, x):
    return x * (1 + torch.tanh(gate.fc.weight @ x.mean((1, 2)) / math.sqrt(len(x))))[:, None, None]


def paper(gate, x):
    return x * (gate.linear.weight @ x.mean((1, 2)))[:, None, None]


def eca(gate, x):
    kernel, z = gate.conv.weight.flatten(), F.pad(x.mean((1, 2)), (1, 1))
    return torch.stack([x[c] * (kernel @ z[c : c + 3]).sigmoid() for c in range(len(x))])


def cbam(gate, x):
    def mlp(z):
        return gate.fc.weight @ (gate.hidden.weight @ z).relu() / 64

    x = x * (mlp(x.mean((1, 2))) + mlp(x.amax((1, 2)))).sigmoid()[:, None, None]
    return (
        x
        * F.conv2d(
            torch.stack([x.mean(0), x.amax(0)]), gate.spatial.weight / 64, padding=3
        ).sigmoid()
    )


@pytest.mark.parametrize(
    ("kind", "formula"),
    [(StreamlinedGate, streamlined), (PaperGate, paper), (EcaGate, eca), (CbamGate, cbam)],
)
@given(shape=st.tuples(*(st.integers(1, n) for n in (3, 48, 6, 6))), training=st.booleans())
def test_a_gate_and_its_gradient_follow_the_formula(kind, formula, shape, training):
    gate = stirred(kind(shape[1])).double().train(training)
    x = torch.randn(shape, dtype=torch.double, requires_grad=True)
    ours, expected = gate(x), torch.stack([formula(gate, image) for image in x])
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), x) for y in (ours, expected))
    )


@pytest.mark.parametrize("kind", [StreamlinedGate, EcaGate, CbamGate])
def test_a_fresh_gate_multiplies_by_its_stated_factor(kind):
    x = torch.randn(2, 32, 4, 4)
    assert torch.equal(kind(32)(x), x * kind.neutral)


def test_eca_kernels_are_the_authors():
    assert [EcaGate(c).conv.kernel_size[0] for c in (256, 512, 1024, 2048)] == [3, 5, 5, 7]


def test_a_float16_mean_does_not_overflow():
    x = torch.full((1, 1, 56, 56), 100.0, dtype=torch.half, requires_grad=True)
    assert mean_over(x, [2, 3]).item() == 100
