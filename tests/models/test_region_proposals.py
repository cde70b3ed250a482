"""On images where only a small patch tells the class, the proposals find it, and that helps."""

import pytest
import timm
import torch
from torch.nn import functional as F

import timm_sattn  # noqa: F401

SIDE, PATCH, CLASSES, STEPS = 64, 12, 8, 150
BACKBONE = {"layers": (1, 1, 1, 1), "channels": (16, 16, 32, 32), "output_stride": 16}
PATTERNS = (
    torch.randint(2, (CLASSES, 1, 4, 4), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
)


def batch(count):
    """Noise, and at a random place a red patch with one of several fine patterns in it."""
    images, targets = 0.5 * torch.randn(count, 3, SIDE, SIDE), torch.randint(CLASSES, (count,))
    corners = torch.randint(SIDE - PATCH + 1, (count, 2))
    for image, target, (x, y) in zip(images, targets, corners, strict=True):
        image[0, y : y + PATCH, x : x + PATCH] += 2
        image[1:, y : y + PATCH, x : x + PATCH] += (
            0.5 * F.interpolate(PATTERNS[target][None], PATCH)[0]
        )
    return images, targets, (corners + PATCH / 2) / SIDE


def trained(name, **options):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=CLASSES, **BACKBONE, **options)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=STEPS)
    loss = getattr(model, "training_loss", lambda x, y, criterion: criterion(model(x), y))
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(*batch(32)[:2], F.cross_entropy).backward()
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def unseen():
    torch.manual_seed(1)
    return batch(500)


@pytest.fixture(scope="module")
def plain_accuracy(unseen):
    return (trained("resnet18")(unseen[0]).argmax(1) == unseen[1]).float().mean()


@pytest.mark.parametrize("method", ["racnn", "barm", "multigrain"])
def test_the_region_finds_the_patch_and_the_model_beats_its_backbone(
    method, unseen, plain_accuracy
):
    images, targets, centres = unseen
    model = trained(f"{method}_streamlined_resnet50", backbone="resnet18")
    boxes = model.regions(images)[:, 0]

    def found(points):
        return ((boxes[:, :2] < points) & (points < boxes[:, 2:])).all(1).float().mean()

    accuracy, chance = (
        (model(images).argmax(1) == targets).float().mean(),
        found(centres.roll(1, 0)),
    )
    assert 1 - found(centres) < (1 - chance) / 5
    assert accuracy > plain_accuracy
