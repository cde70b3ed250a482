import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from timm_sattn.layers.crop import resized_crop

sizes = st.tuples(st.integers(4, 40), st.integers(4, 40))
starts, ends = st.floats(0, 0.4), st.floats(0.6, 1)


@given(sizes, sizes, st.tuples(starts, starts, ends, ends), st.booleans())
def test_it_matches_pillow(source, size, box, bicubic):
    pixels = np.random.default_rng(0).random(source, np.float32)
    expected = Image.fromarray(pixels).resize(
        size[::-1],
        Image.BICUBIC if bicubic else Image.BILINEAR,
        tuple(np.multiply(box, source[::-1] * 2)),
    )
    ours = resized_crop(torch.from_numpy(pixels)[None, None], torch.tensor([box]), size, bicubic)
    np.testing.assert_allclose(ours[0, 0], expected, atol=1e-4)


def test_swapped_ends_mirror_the_image():
    images = torch.rand(1, 3, 6, 8)
    mirrored = resized_crop(images, torch.tensor([[1.0, 0, 0, 1]]), (6, 8), bicubic=True)
    torch.testing.assert_close(mirrored, images.flip(3))
