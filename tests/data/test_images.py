import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from tests.making import picture
from timm_sattn.data import formats
from timm_sattn.data.depth import Reading
from timm_sattn.data.folders import find_images
from timm_sattn.data.images import ImageError, read_image
from timm_sattn.data.plain_copy import copy_as_plain
from timm_sattn.data.preprocessing import Preprocessing
from timm_sattn.data.samples import Sample

CFG = {"input_size": (3, 224, 224)}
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
    copy_as_plain(Sample(tmp_path / "a.jpg"), tmp_path / "plain", Reading())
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


@pytest.mark.parametrize(
    "suffix", ["JPG", "jpeg", "webp", "bmp", "tif", "gif", "avif", "heic", "HIF", "tga"]
)
def test_formats_are_found_and_read(tmp_path, suffix):
    if suffix in ("heic", "HIF"):
        pytest.importorskip("pillow_heif")
    PICTURE.save(tmp_path / f"a.{suffix}")
    [file] = find_images(tmp_path)
    assert distance(file, PICTURE) < 8


def test_a_png_named_jpg(tmp_path):
    PICTURE.save(tmp_path / "a.jpg", "PNG")
    assert distance(tmp_path / "a.jpg", PICTURE) == 0


def test_heic_without_its_extra_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "FORMATS", ["JPEG", "PNG"])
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


GREY = np.linspace(0, 255, 48 * 32).round().reshape(32, 48).astype(np.int64)


def raw_tiff(file, values, bits, photometric=1, sample_format=1, order="<"):
    """Kinds of TIFF that Pillow does not write."""
    height, width, channels = np.atleast_3d(values).shape
    content = values.astype(f"{order}{'ui'[sample_format - 1]}{bits // 8}").tobytes()
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: photometric, 273: 8, 277: channels}
    tags |= {278: height, 279: len(content), 339: sample_format}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, v, 0) for tag, v in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(content))
    file.write_bytes(start + content + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize(
    ("top", "kind"),
    [(1023, "u2"), (4095, "u2"), (16383, "u2"), (255, "i4"), (65535, "i4"), (255, "f4"), (1, "f4")],
)
def test_any_depth_equals_its_8_bit_twin(tmp_path, top, kind):
    values = GREY * top / 255
    Image.fromarray((values if top == 1 else values.round()).astype(kind)).save(tmp_path / "a.tif")
    assert distance(tmp_path / "a.tif", GREY[:, :, None]) == 0


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (GREY * 257 - 32768, {"sample_format": 2}),
        (65535 - GREY * 257, {"photometric": 0}),
        (65535 - GREY * 257, {"photometric": 0, "order": ">"}),
        ((np.dstack([GREY] * 3) * 4095 / 255).round(), {"photometric": 2}),
    ],
)
def test_signed_inverted_and_colour_16_bits(tmp_path, values, options):
    raw_tiff(tmp_path / "a.tif", values, 16, **options)
    assert distance(tmp_path / "a.tif", GREY[:, :, None]) == 0


def test_12_bit_colour_in_a_png(tmp_path):
    def chunk(kind, content):
        checksum = struct.pack(">I", zlib.crc32(kind + content))
        return struct.pack(">I", len(content)) + kind + content + checksum

    colours = np.dstack([GREY, 255 - GREY, GREY // 2])
    rows = b"".join(b"\0" + row.tobytes() for row in (colours * 4095 / 255).round().astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 48, 32, 16, 2, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + body)
    assert distance(tmp_path / "a.png", colours) == 0


def test_a_mask_is_scaled_unless_the_model_says_otherwise(tmp_path):
    Image.fromarray((GREY > 99).astype(np.uint8)).save(tmp_path / "a.png")
    assert distance(tmp_path / "a.png", 255 * (GREY > 99)[:, :, None]) == 0
    assert pixels(tmp_path / "a.png", reading=Reading(uint8=(0, 255))).max() == 1


def test_another_depth_than_the_models_is_named(tmp_path):
    Image.fromarray((GREY * 257).astype(np.uint16)).save(tmp_path / "a.png")
    with pytest.raises(ImageError, match="0 to 65535 are far outside the 0 to 4095"):
        pixels(tmp_path / "a.png", reading=Reading(integer=(0, 4095)))


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("mode", ["L", "RGBA"])
def test_a_turned_tiff(tmp_path, mode, compression):
    turned = PICTURE.convert(mode).transpose(Image.Transpose.ROTATE_90)
    turned.save(tmp_path / "a.tif", tiffinfo={0x0112: 6}, compression=compression)
    assert distance(tmp_path / "a.tif", PICTURE.convert(mode).convert("RGB")) == 0


def test_a_malformed_exif_tag_and_a_long_text(tmp_path):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 3)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"96")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    PICTURE.rotate(180).save(tmp_path / "a.jpg", exif=exif, quality=95)
    assert distance(tmp_path / "a.jpg", PICTURE) < 3
    text = PngInfo()
    text.add_text("prompt", "x" * 3_000_000, zip=True)
    PICTURE.save(tmp_path / "a.png", pnginfo=text)
    assert distance(tmp_path / "a.png", PICTURE) == 0


@pytest.mark.parametrize(("inks", "ground"), [([0], 255), ([255], 0), ([0, 255], 128)])
def test_an_icon_shows_on_its_ground(tmp_path, inks, ground):
    icon = Image.new("LA", (9, 3))
    for number, ink in enumerate(inks):
        icon.paste((ink, 255), (3 * number, 0, 3 * number + 3, 3))
    icon.save(tmp_path / "a.png")
    assert pixels(tmp_path / "a.png")[0, ::3, 0].tolist() == [*inks, ground, ground][:3]


def test_a_thin_strip_is_squashed_but_not_enlarged_for_a_crop():
    strip = Sample(np.zeros((1, 20_000), np.uint8), "strip")
    assert Preprocessing.of(CFG, crop_mode="squash").pixels(strip).shape == (224, 224, 3)
    with pytest.raises(ImageError, match=r"strip: 20,000 x 1 px is too narrow"):
        Preprocessing.of(CFG).pixels(strip)
