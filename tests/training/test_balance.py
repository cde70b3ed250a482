import numpy as np
import pytest
import torch
from torch import nn

from tests.making import class_folders, train_tiny
from timm_sattn.tasks import SingleLabel
from timm_sattn.training.objective import Objective
from timm_sattn.training.plan import Plan
from timm_sattn.training.recipe import Recipe

TARGETS = torch.tensor([0] * 90 + [1] * 9 + [2])


@pytest.mark.parametrize(
    ("balance", "smoothing", "expected"),
    [
        ("none", 0, [0.9, 0.09, 0.01]),
        *((b, s, [1 / 3] * 3) for b in ("logits", "weights") for s in (0, 0.1)),
    ],
)
def test_images_that_say_nothing_give_the_assumed_frequencies(balance, smoothing, expected):
    model, recipe = nn.Linear(1, 3), Recipe(smoothing=smoothing, sattn={"balance": balance})
    frequencies = torch.bincount(TARGETS) / 100 if balance != "none" else None
    objective = Objective(model, SingleLabel(), recipe, None, frequencies)
    solver = torch.optim.LBFGS([model.bias], max_iter=100, line_search_fn="strong_wolfe")

    def loss():
        solver.zero_grad()
        (value := objective(torch.zeros(100, 1), torch.eye(3)[TARGETS])).backward()
        return value

    solver.step(loss)
    assert model.bias.softmax(0).tolist() == pytest.approx(expected, abs=0.01)


def test_sampling_draws_all_classes_alike():
    weights = SingleLabel().balance(TARGETS).double().numpy()
    rows = torch.cat(Plan(0, 100, 1, 10).rows(0, weights))
    assert np.bincount(TARGETS[rows]) == pytest.approx([100 / 3] * 3, abs=5)


def test_uneven_classes_are_balanced_unasked_and_the_card_says_so(tmp_path, run):
    class_folders(tmp_path / "data", ["common"], 40)
    class_folders(tmp_path / "data", ["other", "rare"], 5, seed=1)
    even, plain = (
        train_tiny(tmp_path / "data", tmp_path / str(len(settings)), settings)
        for settings in ({}, {"sattn.balance": "none"})
    )
    assert (even.recipe["sattn"]["balance"], run.recipe["sattn"]["balance"]) == ("logits", "none")
    assert "val_mean_per_class" in even.history[0]
    assert "all classes are equally common" in (even.model / "README.md").read_text()
    assert "as common as in training (common 8" in (plain.model / "README.md").read_text()
