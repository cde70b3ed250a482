"""timm's augmentation policies, by the names that `train.py --aa` takes."""

from collections.abc import Callable, Sequence

from PIL import Image
from timm.data import create_transform


def policy_of(
    name: str, size: tuple[int, int], mean: Sequence[float], interpolation: str
) -> Callable[[Image.Image], Image.Image]:
    """The step of timm's training transform that comes after the crop."""
    try:
        _, policy, _ = create_transform(
            (3, *size),
            is_training=True,
            auto_augment=name,
            color_jitter=0,
            mean=(*mean, *mean, *mean)[:3],
            interpolation=interpolation,
            separate=True,
        )
    except (AssertionError, ValueError, KeyError, IndexError) as error:
        raise ValueError("it is no policy of timm's, such as rand-m9-mstd0.5-inc1") from error
    return policy
