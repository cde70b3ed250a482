import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.making import picture
from timm_sattn.data import images
from timm_sattn.data.folders import find_images
from timm_sattn.data.images import ImageError, Sample, copy_as_plain, read_image

PICTURE = picture(0, (48, 32))


def pixels(path, **options):
    return np.asarray(read_image(Sample(path), **options)).astype(int)


def distance(path, expected):
    return np.abs(pixels(path) - np.asarray(expected)).mean()


def save_turned(image, path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.rotate({3: 180, 6: 90, 8: 270}[orientation], expand=True).save(
        path, exif=exif, quality=95
    )


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_exif_orientation(tmp_path, orientation):
    save_turned(PICTURE, tmp_path / "a.jpg", orientation)
    assert distance(tmp_path / "a.jpg", PICTURE) < 3
    copy_as_plain(Sample(tmp_path / "a.jpg"), tmp_path / "plain")
    assert np.array_equal(Image.open(tmp_path / "plain.png"), pixels(tmp_path / "a.jpg"))
    assert distance(tmp_path / "plain.png", PICTURE) < 3


def test_reduced_decoding_keeps_the_size_asked_for(tmp_path):
    save_turned(picture(0, (1600, 400)), tmp_path / "a.jpg", 6)
    assert pixels(tmp_path / "a.jpg", at_least=(50, 390)).shape == (100, 400, 3)


@pytest.mark.parametrize(("width", "reduced"), [(800, 100), (802, 401), (801, 801)])
def test_aligned_decoding_divides_the_sides_exactly(tmp_path, width, reduced):
    picture(0, (width, 400)).save(tmp_path / "a.jpg")
    assert pixels(tmp_path / "a.jpg", at_least=(8, 8), aligned=True).shape[1] == reduced


@pytest.mark.parametrize(
    ("name", "kind"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "<u2")]
)
def test_16_bit_grey_equals_its_8_bit_twin(tmp_path, name, kind):
    grey = PICTURE.convert("L")
    Image.fromarray((np.asarray(grey).astype(int) * 257).astype(kind)).save(tmp_path / name)
    assert distance(tmp_path / name, grey.convert("RGB")) == 0


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK", "RGBA", "LA"])
def test_modes_become_rgb(tmp_path, mode):
    PICTURE.convert(mode).save(tmp_path / "a.tif")
    assert distance(tmp_path / "a.tif", PICTURE.convert(mode).convert("RGB")) == 0


def test_transparent_pixels_are_white(tmp_path):
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "alpha.png")
    Image.new("P", (2, 2), 0).save(tmp_path / "palette.gif", transparency=0)
    Image.new("RGB", (2, 2), (9, 9, 9)).save(tmp_path / "key.png", transparency=(9, 9, 9))
    assert [pixels(file).min() for file in tmp_path.iterdir()] == [255] * 3


@pytest.mark.parametrize("suffix", ["JPG", "jpeg", "webp", "bmp", "tif", "gif", "avif", "heic"])
def test_formats_are_found_and_read(tmp_path, suffix):
    if suffix == "heic":
        pytest.importorskip("pillow_heif")
    PICTURE.save(tmp_path / f"a.{suffix}")
    [file] = find_images(tmp_path)
    assert distance(file, PICTURE) < 8


def test_a_png_named_jpg(tmp_path):
    PICTURE.save(tmp_path / "a.jpg", "PNG")
    assert distance(tmp_path / "a.jpg", PICTURE) == 0


def test_heic_without_its_extra_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_FORMATS", ["JPEG", "PNG"])
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(ImageError, match="pip install pillow-heif"):
        pixels(tmp_path / "a.HEIC")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: whole[: len(whole) * 3 // 4], "truncated"),
        (lambda _: b"", "empty file"),
        (lambda _: b"<html>404</html>", "not an image"),
    ],
)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, damage, cause):
    file = tmp_path / "a.jpg"
    picture(0, (400, 300)).save(file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ImageError, match=rf"a\.jpg: .*{cause}"):
        pixels(file, at_least=(8, 8))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("side", "cause"), [(14_500, "decoded"), (16_000, "250 mega"), (90_000, "250 mega")]
)
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side, cause):
    file = tmp_path / "a.png"
    Image.new("1", (1, 1)).save(file)
    whole = file.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
    file.write_bytes(whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:43])
    with pytest.raises(ImageError, match=cause):
        pixels(file)
