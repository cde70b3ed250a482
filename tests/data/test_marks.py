import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.making import picture
from timm_sattn.data.dataset import Dataset
from timm_sattn.data.depth import Reading
from timm_sattn.data.marks import bundles, marks_of
from timm_sattn.data.samples import Sample
from timm_sattn.data.scan import Scan
from timm_sattn.data.sources import open_dataset


def marked(images, reading=None):
    return Scan(Dataset("", [*map(Sample, images)]), False, reading or Reading()).split("train")


def saved(image, form="JPEG", **options):
    image.save(content := io.BytesIO(), form, **options)
    return content.getvalue()


def halved(image):
    return image.resize((image.width // 2, image.height // 2))


def test_the_id_is_of_the_content_and_not_of_the_file_or_the_scale():
    image, deep = picture(0), Image.fromarray(np.arange(600, dtype=np.uint16).reshape(20, 30))
    twins = marked([saved(image, "PNG"), saved(image, "BMP"), np.asarray(image)])
    assert len({sample.id for sample in twins}) == 1
    image.putpixel((0, 0), (1, 2, 3))
    assert marked([image])[0].id != twins[0].id
    [own], [scaled] = marked([deep]), marked([deep], Reading(integer=(0, 65535)))
    assert own.id == scaled.id
    assert own.mark != scaled.mark


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_turned_photo_matches_its_small_upright_copy(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photos = [saved(picture(seed, (801, 537)), exif=exif) for seed in range(4)]
    copies = [halved(ImageOps.exif_transpose(Image.open(io.BytesIO(photo)))) for photo in photos]
    samples = marked(photos + copies)
    numbers = bundles(samples).tolist()
    assert numbers[:4] == numbers[4:]
    assert len(set(numbers)) == 4
    sketches = marks_of(samples)["waves"].astype(int)
    assert np.abs(sketches[:4] - sketches[4:]).mean() < 2


@pytest.mark.parametrize("change", [lambda image: saved(image, quality=75), halved])
def test_copies_of_real_images_are_found_and_others_are_not(sample, change):
    files = [one.source for one in open_dataset(sample("cifar10-sample")).train]
    numbers = bundles(marked([*files, *(change(Image.open(file)) for file in files[::10])]))
    assert len(set(numbers[: len(files)])) >= len(files) - 1
    assert np.mean(numbers[: len(files) : 10] == numbers[len(files) :]) > 0.95


def test_parts_under_a_fixed_camera_are_not_copies():
    chance, scene = np.random.default_rng(0), np.asarray(picture(0, (64, 64)))
    frames = [
        (scene + chance.normal(0, 3, scene.shape)).clip(0, 255).astype(np.uint8) for _ in range(60)
    ]
    assert len(set(bundles(marked(frames)))) == 60
