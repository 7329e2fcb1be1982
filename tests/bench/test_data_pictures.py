"""A picture loads as a viewer shows it, and is framed as its model wants."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from effbench.data import open_dataset
from effbench.data.pictures import UnreadableError, stored_shape, to_array
from effbench.data.source import Shape
from effbench.errors import InputError
from effbench_methods import resize_rule
from effbench_methods.plain import Framing, ImageSpec
from tests.bench.support import encode

NOISE = np.random.default_rng(0).integers(256, size=(120, 120, 3), dtype=np.uint8)
FRAMINGS = st.builds(Framing, crop_share=st.none() | st.floats(0.5, 1))


def saved(picture, kind="png", **options):
    picture.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def fill(root, content, count=10):
    for number in range(count):
        (root / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        (root / "ab"[number % 2] / f"{number}.jpg").write_bytes(content)


def test_a_turned_photo_is_upright_for_training_validation_and_scoring(tmp_path):
    halves = np.zeros((32, 64, 3), np.uint8)
    halves[:, :32, 0] = halves[:, 32:, 2] = 255
    fill(tmp_path, encode(halves, format="jpeg", exif=turned(6)))
    dataset = open_dataset(tmp_path, False)
    shape = dataset.shape

    images = np.concatenate(
        [dataset.training(shape)[0], dataset.validation(shape)[0], np.load(dataset.scored_images(shape).path)]
    )

    assert shape == (64, 32, 3)
    assert (images == images[0]).all()
    assert (images[0, 0, 16].argmax(), images[0, -1, 16].argmax()) == (0, 2)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_once(kind, orientation):
    content = encode(NOISE[:8, :12], format=kind, exif=turned(orientation))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert stored_shape(content) == ((12, 8, 3) if orientation > 4 else (8, 12, 3))
    np.testing.assert_array_equal(to_array(content, stored_shape(content), Framing()), expected)


@pytest.mark.parametrize(
    ("picture", "kind", "colour"),
    [
        (Image.new("RGBA", (9, 9), (255, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("RGBA", (9, 9), (255, 0, 0, 128)), "png", (255, 127, 127)),
        (Image.new("LA", (9, 9), (0, 0)), "png", (255, 255, 255)),
        (Image.new("RGB", (9, 9), (10, 200, 30)).quantize(), "gif", (10, 200, 30)),
        (Image.new("CMYK", (9, 9), (255, 0, 0, 0)), "jpeg", (0, 255, 255)),
        (Image.new("1", (9, 9), 1), "bmp", (255, 255, 255)),
        (Image.new("I;16", (9, 9), 0x4000), "tiff", (64, 64, 64)),
        (Image.new("F", (1, 1), 0.25), "tiff", (64, 64, 64)),
        (Image.new("RGB", (3000, 2), (10, 200, 30)), "jpeg", (10, 200, 30)),
    ],
)
@pytest.mark.parametrize("framing", [Framing(), Framing(interpolation="bicubic", crop_share=0.875)])
def test_any_mode_and_depth_has_the_colour_that_a_viewer_shows(picture, kind, colour, framing):
    pixels = to_array(saved(picture, kind), Shape(5, 6, 3), framing)
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, (5, 6, 3)), atol=2)


def test_an_embedded_colour_profile_is_applied_and_a_damaged_one_is_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    red = Image.new("RGB", (4, 4), "red")
    shown = [to_array(saved(red, icc_profile=icc), Shape(1, 1, 3), Framing()) for icc in (srgb, swapped, b"damaged")]
    assert [pixel.argmax() for pixel in shown] == [0, 2, 0]


@given(st.integers(8, 120), st.integers(8, 120), st.sampled_from([0.875, 0.9, 0.95, 1.0]), st.booleans())
def test_a_crop_has_the_pixels_of_timms_own_transform(height, width, share, bicubic):
    from timm.data import transforms_factory

    framing = Framing(interpolation="bicubic" if bicubic else "bilinear", crop_share=share)
    theirs = transforms_factory.transforms_imagenet_eval(
        32, share, interpolation=framing.interpolation, use_prefetcher=True
    )
    pixels = NOISE[:height, :width] // 2 + 64  # Where bicubic overshoots, the order of Pillow's two passes shows.
    expected = np.asarray(theirs(Image.fromarray(pixels))).transpose(1, 2, 0)
    np.testing.assert_allclose(to_array(encode(pixels), Shape(32, 32, 3), framing), expected, atol=2)


def test_a_large_jpeg_decoded_at_a_smaller_size_is_close_to_the_full_one():
    content = saved(Image.fromarray(NOISE[:30, :40]).resize((2001, 1501)), "jpeg", quality=90)
    full = np.asarray(Image.open(io.BytesIO(content)).resize((224, 224), Image.Resampling.BILINEAR))
    assert np.abs(to_array(content, Shape(224, 224, 3), Framing()) - full.astype(int)).mean() < 2


@given(FRAMINGS, st.sampled_from(["bilinear", "bicubic"]))
def test_a_resize_rule_reads_back_as_it_was_written(framing, interpolation):
    framing = Framing(interpolation=interpolation, crop_share=framing.crop_share)
    spec = ImageSpec(channels=3, height=9, width=7, classes=(), mean=(), std=(), framing=framing)
    assert resize_rule.parse(resize_rule.describe(spec)) == framing
    assert resize_rule.parse("bilinear, to 28 x 28 (width x height), without cropping") == Framing()


def test_every_picture_that_is_cut_short_is_named_and_none_is_replaced(tmp_path):
    content = encode(NOISE, format="jpeg")
    fill(tmp_path, content)
    for name in ("a/4.jpg", "b/7.jpg"):
        (tmp_path / name).write_bytes(content[: len(content) // 2])
    for _ in range(2):
        with pytest.raises(InputError, match=r"a/4.jpg holds no readable image.*\n.*b/7.jpg holds"):
            open_dataset(tmp_path, True).scored_images(Shape(8, 8, 3))


def test_a_picture_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    small = encode(NOISE)
    header = b"IHDR" + struct.pack(">II", 13_100, 13_100) + small[24:29]
    fill(tmp_path, small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    with pytest.raises(InputError, match=r"0\.jpg has more than 170,000,000 pixels"):
        open_dataset(tmp_path, True).scored_images(Shape(8, 8, 3))


def test_postscript_under_a_pictures_name_is_never_opened():
    with pytest.raises(UnreadableError):
        stored_shape(saved(Image.new("RGB", (4, 4)), "eps"))
