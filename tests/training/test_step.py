import copy
from types import SimpleNamespace

import pytest
import torch
from timm.utils import random_seed
from torch import nn

from timm_sattn.tasks import SingleLabel
from timm_sattn.training.checkpoints import Checkpoints, Position
from timm_sattn.training.optimisers import optimiser_names
from timm_sattn.training.processes import Processes
from timm_sattn.training.recipe import Recipe
from timm_sattn.training.step import Stepper

ONE = Processes(torch.device("cpu"))


def stepper(**settings):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 6, 3), nn.Tanh(), nn.Flatten(), nn.Linear(24, 4))
    return Stepper(model, Recipe(lr=0.01, amp=False, **settings), SingleLabel(), ONE)


def steps(stepper, numbers):
    for number in numbers:
        random_seed(number)
        stepper.step(torch.randn(7, 3, 4, 4), torch.eye(4)[torch.randint(4, (7,))])
    return copy.deepcopy(stepper.kept.state_dict())


@pytest.mark.parametrize("opt", optimiser_names())
@torch.compiler.set_stance("force_eager")  # Kron would spend half a minute compiling.
def test_every_optimiser_resumes_exactly(opt, tmp_path):
    run = SimpleNamespace(folder=tmp_path, request={}, data=SimpleNamespace(content=None, rules=2))
    first, second = stepper(opt=opt), stepper(opt=opt)
    half = steps(first, range(4))
    Checkpoints(run, first, ONE).save(Position(1))
    unbroken = steps(first, range(4, 12))
    Checkpoints(run, second, ONE).restore()
    torch.testing.assert_close(steps(second, range(4, 12)), unbroken, atol=0, rtol=0)
    assert not torch.equal(half["3.weight"], unbroken["3.weight"])


def test_accumulated_parts_are_one_batch():
    whole, parts = (steps(stepper(opt="sgd", grad_accum_steps=n), range(3)) for n in (1, 3))
    torch.testing.assert_close(parts, whole)


def test_the_moving_average():
    plain = stepper()
    expected = plain.model[3].weight.detach().clone()
    for number in range(5):
        expected = 0.8 * expected + 0.2 * steps(plain, [number])["3.weight"]
    ours = steps(stepper(model_ema=True, model_ema_decay=0.8), range(5))
    torch.testing.assert_close(ours["3.weight"], expected)
