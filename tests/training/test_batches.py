"""The plan of a run, its defaults, and what augmentation does to a batch."""

import random
from collections import Counter

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import RandomResizedCrop

from tests.making import TINY
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.tasks import SingleLabel
from timm_sattn.training.augment import Augment, random_boxes
from timm_sattn.training.defaults import complete
from timm_sattn.training.plan import Plan
from timm_sattn.training.recipe import Recipe

CPU = torch.device("cpu")
MODEL = timm.create_model("resnet18", **TINY)
CFG = {"architecture": "resnet50", "input_size": (3, 224, 224)}


@given(st.integers(2, 300), st.integers(2, 64), st.integers(1, 4), st.integers(0, 3))
def test_an_epoch_shows_every_image_in_full_batches(images, batch_size, processes, epoch):
    recipe = Recipe(epochs=4, batch_size=batch_size)
    plans = [Plan.of(recipe, images, rank, processes) for rank in range(processes)]
    batches = [batch for plan in plans for batch in plan.rows(epoch)]
    seen = Counter(torch.cat(batches).tolist())
    assert set(seen) == set(range(images))
    assert max(seen.values()) - min(seen.values()) <= 1
    assert {len(batch) for batch in batches} == {plans[0].batch_size}


def test_boxes_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    scale, ratio, image = (0.3, 1.0), (1.0, 2.0), torch.empty(1, 200, 300)
    theirs = torch.tensor([RandomResizedCrop.get_params(image, scale, ratio) for _ in range(3000)])
    top, left, height, width = (theirs / torch.tensor([200, 300, 200, 300])).T
    expected = torch.stack([left, top, left + width, top + height], 1)
    ours = random_boxes(3000, 1.5, scale, ratio, CPU)
    torch.testing.assert_close(
        torch.std_mean(ours, 0), torch.std_mean(expected, 0), atol=0.01, rtol=0
    )


def augmented(images, **settings):
    recipe = complete(
        Recipe(img_size=8, **settings), MODEL, SingleLabel(), np.array([[8, 8]]), 100, CPU
    )
    preprocessing = Preprocessing.of(CFG, img_size=8, mean=[0], std=[1 / 255])
    return Augment(recipe, preprocessing, len(images))(images, torch.eye(len(images)))


@pytest.mark.parametrize(
    ("settings", "flipped"),
    [({}, ()), ({"hflip": 1}, (3,)), ({"vflip": 1}, (2,)), ({"hflip": 1, "no_aug": True}, ())],
)
def test_flips_happen_only_on_request(settings, flipped):
    images = torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8)
    ours, _ = augmented(images, scale=(1, 1), ratio=(1, 1), **settings)
    torch.testing.assert_close(ours, images.flip(flipped).float(), atol=0.01, rtol=0)


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixed_targets_match_the_mixed_pixels(kind):
    np.random.seed(1)
    levels = torch.tensor([0, 50, 100, 200])
    images, targets = augmented(levels.byte().view(4, 1, 1, 1).expand(4, 3, 8, 8), **{kind: 5})
    assert targets.max() < 1
    torch.testing.assert_close(images.mean((1, 2, 3)), targets @ levels.float(), atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(8, 8)], (32, 32)),
        ([(32, 32)], (64, 64)),
        ([(3000, 4000), (4000, 3000)], (224, 224)),
        ([(700, 1050)], (192, 288)),
    ],
)
def test_the_default_input_follows_the_images(sizes, expected):
    assert complete(Recipe(), MODEL, SingleLabel(), np.array(sizes), 500, CPU).input_size == (
        3,
        *expected,
    )


def test_a_policy_changes_images_as_timms_own_does():
    images = torch.randint(256, (6, 3, 8, 8), dtype=torch.uint8)
    theirs = timm.data.auto_augment_transform(
        "original", {"translate_const": 3, "img_mean": (0,) * 3, "interpolation": Image.BICUBIC}
    )
    random.seed(0)
    expected = [np.asarray(theirs(Image.fromarray(x.permute(1, 2, 0).numpy()))) for x in images]
    random.seed(0)
    ours, _ = augmented(images, scale=(1, 1), ratio=(1, 1), aa="original")
    assert not torch.allclose(ours, images.float(), atol=1)
    assert np.allclose(ours.permute(0, 2, 3, 1), np.stack(expected), atol=0.01)
