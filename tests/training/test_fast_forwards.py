import copy

import pytest
import timm
import torch
from timm.scheduler import create_scheduler_v2

import timm_sattn
from tests.making import TINY, stirred
from timm_sattn.layers import GATES, StreamlinedGate
from timm_sattn.models.gating import install
from timm_sattn.models.low_rank import with_rank
from timm_sattn.tasks import SingleLabel
from timm_sattn.training.fast_forwards import fast_forwards, using
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.step import Stepper

NETWORKS = {
    "resnet50": TINY,
    "resnet18": TINY,
    "convnext_tiny": {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16), "ls_init_value": 0.5},
}


def assert_same_gradients(model, layout=torch.channels_last):
    model = stirred(model).train().double().to(memory_format=layout)
    images, twin = torch.randn(4, 3, 64, 96).double(), copy.deepcopy(model)
    torch.manual_seed(1)
    (expected := model(images)).square().sum().backward()
    torch.manual_seed(1)
    with using(fast_forwards(twin, torch.float32)):
        (logits := twin(images)).square().sum().backward()
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
    gradients = [{k: p.grad for k, p in m.named_parameters()} for m in (twin, model)]
    torch.testing.assert_close(*gradients)
    assert not any("forward" in vars(module) for module in twin.modules())


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_fused_step_has_the_plain_formulas_gradients(name, gate, layout):
    network = timm.create_model(name, num_classes=3, drop_path_rate=0.3, **NETWORKS[name])
    assert len(fast_forwards(timm_sattn.add_gates(network, gate), torch.bfloat16)) == 4
    assert_same_gradients(network, layout)


@pytest.mark.parametrize("name", NETWORKS)
def test_an_unmerged_step_has_the_merged_weights_gradients(name):
    wider = {"dims" if "convnext" in name else "channels": (8, 8, 32, 32)}
    network = timm.create_model(name, num_classes=3, **NETWORKS[name] | wider)
    count = len(fast_forwards(network, torch.float32))
    assert len(fast_forwards(with_rank(network, 2), torch.float32)) > count
    for key, parameter in network.named_parameters():
        if key.endswith("left"):
            torch.nn.init.normal_(parameter, std=0.1)
    assert_same_gradients(network)


def test_a_gate_with_a_formula_of_its_own_keeps_it():
    class Spread(StreamlinedGate):
        def channel_weights(self, x, mean):
            return super().channel_weights(x, mean + x.std((2, 3)))

    assert_same_gradients(install(timm.create_model("resnet50", **TINY), Spread))


@pytest.mark.parametrize("sched", ["none", "cosine"])
def test_gate_lr_scales_the_gates_rate_alone(sched):
    model = timm.create_model("streamlined_resnet50", num_classes=3, zero_init_last=False, **TINY)
    recipe = Recipe(lr=1e-3, weight_decay=0, amp=False, sched=sched, sattn={"gate_lr": 10})
    stepper = Stepper(model, recipe, SingleLabel(), Processes(torch.device("cpu")))
    create_scheduler_v2(stepper.optimizer, sched, 1)
    before = copy.deepcopy(model.state_dict())
    stepper.step(torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 2, 0]))
    # Adam's first step is as long as its rate.
    moved = {
        key: float((p.detach() - before[key]).abs().max()) for key, p in model.named_parameters()
    }
    assert moved["layer2.0.se.fc.weight"] == pytest.approx(1e-2, rel=0.02)
    assert moved["layer2.0.conv3.weight"] == pytest.approx(1e-3, rel=0.02)


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_fused_step_in_bfloat16_points_the_same_way(name, gate):
    network = timm.create_model(name, num_classes=3, **NETWORKS[name])
    start, gradients = stirred(timm_sattn.add_gates(network, gate)).eval(), []
    images, targets = torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 2, 0])
    for amp in (True, False):
        recipe, model = Recipe(lr=1e-3, amp=amp, amp_dtype="bfloat16"), copy.deepcopy(start)
        Stepper(model, recipe, SingleLabel(), Processes(torch.device("cpu"))).step(images, targets)
        gradients.append(torch.cat([p.grad.flatten() for p in model.parameters()]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95
