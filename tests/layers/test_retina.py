import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from timm_sattn.layers.retina import Retina

SIDES = st.integers(5, 40)


@given(SIDES, SIDES, st.integers(1, 7), st.integers(1, 4), st.integers(0, 99))
def test_it_equals_cutting_and_shrinking_each_image(height, width, patch, scales, seed):
    torch.manual_seed(seed)
    images, locations = torch.rand(3, 2, height, width), 2 * torch.rand(3, 2) - 1
    retina = Retina(patch, scales, images)
    results = zip(
        images, locations, retina(images, locations), retina.boxes(locations), strict=True
    )
    for image, (x, y), ours, box in results:
        column, row = round(float(x + 1) / 2 * width), round(float(y + 1) / 2 * height)
        padded, squares = F.pad(image, [100] * 4), []
        for side in (patch * 2**scale for scale in range(scales)):
            top, left = 100 + row - side // 2, 100 + column - side // 2
            squares.append(
                F.avg_pool2d(padded[:, top : top + side, left : left + side], side // patch)
            )
        torch.testing.assert_close(ours, torch.cat(squares), atol=1e-4, rtol=0)
        corner = (box[:2] * torch.tensor([width, height])).round().tolist()
        assert corner == [column - patch // 2, row - patch // 2]


def test_it_reads_only_its_patches():
    images = torch.full((1, 1, 100, 100), torch.nan)
    images[:, :, 41:59, 41:59] = 1
    assert Retina(8, 2, images)(images, torch.zeros(1, 2)).allclose(torch.ones(1))
