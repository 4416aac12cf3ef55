import colorsys
import io

import numpy as np
import pytest
from PIL import Image

from rdbench_jax.data.images.corruptions import CORRUPTIONS, corrupt

RANDOM = {"snow", "frost", "fog", "spatter", "elastic"}


def apply(name, images, seed=0):
    kinds = np.full(len(images), list(CORRUPTIONS).index(name))
    return corrupt(images, kinds, np.random.default_rng(seed)).astype(int)


def flat(level, count=20):
    return np.full((count, 32, 32, 3), level, np.uint8)


@pytest.fixture
def images():
    images = np.random.default_rng(1).integers(0, 256, (2, 32, 32, 3), np.uint8)
    images[0, 0, :3] = np.array([0, 128, 255])[:, None]  # greys have no hue
    return images


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_changes_the_image_and_follows_the_seed(name, images):
    twins = images[[0, 0]]
    found = apply(name, twins)
    assert np.any(found != twins)
    np.testing.assert_array_equal(found, apply(name, twins))
    assert np.any(found != apply(name, twins, seed=1)) == (name in RANDOM)
    assert np.any(found[0] != found[1]) == (name in RANDOM)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("brightness", lambda h, s, v: (h, s, min(v + 0.3, 1))),
        ("saturate", lambda h, s, v: (h, min(2.5 * s + 0.2, 1), v)),
    ],
)
def test_hsv_changes_match_colorsys(name, change, images):
    pixels = images.reshape(-1, 3) / 255
    expected = [colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*pixel))) for pixel in pixels]
    found = apply(name, images).reshape(-1, 3)
    np.testing.assert_allclose(found, 255 * np.array(expected), atol=0.51)


def test_contrast_shrinks_each_channel_around_its_own_mean():
    image = flat(0, count=1)
    image[0, :16], image[0, 16:] = (0, 40, 90), (200, 80, 90)
    assert apply("contrast", image)[0, [0, 31], 0].tolist() == [[85, 57, 90], [115, 63, 90]]


def test_pixelate_leaves_twenty_rows_and_columns(images):
    found = apply("pixelate", images)[1]
    assert np.unique(found, axis=0).shape[0] == np.unique(found, axis=1).shape[1] == 20


def test_jpeg_is_quality_40(images):
    Image.fromarray(images[1]).save(file := io.BytesIO(), "JPEG", quality=40)
    np.testing.assert_array_equal(apply("jpeg", images)[1], Image.open(file))


def test_fog_spans_its_published_range():
    found = apply("fog", flat(255))  # (1 + 1.5 * [0, 1]) / 2.5
    assert set(found.min(axis=(1, 2, 3))) == {102}
    assert set(found.max(axis=(1, 2, 3))) == {255}


def test_frost_adds_a_bluish_texture_to_three_quarters_of_the_image():
    texture = apply("frost", flat(0))
    np.testing.assert_allclose(apply("frost", flat(100)), 75 + texture, atol=1)
    assert texture.max() == round(0.45 * 255)
    assert np.all(texture[..., 2] > texture[..., 0])


def test_snow_brightens_and_falls_downwards():
    found = apply("snow", flat(0))
    assert found.min() >= 25  # a fifth of the way to mid-grey
    assert np.abs(np.diff(found, axis=1)).mean() < 0.8 * np.abs(np.diff(found, axis=2)).mean()


def test_spatter_covers_a_few_pixels_with_mud():
    found = apply("spatter", flat(255))[..., 0]
    muddy = found < 255
    assert 0.02 < muddy.mean() < 0.2
    assert 63 <= found[muddy].min() <= found[muddy].max() <= 102  # at least 0.8 opaque


def test_elastic_moves_pixels_a_little():
    ramps = flat(0)
    ramps[..., :2] = 8 * np.indices((32, 32)).transpose(1, 2, 0)
    moves = (apply("elastic", ramps) - ramps)[..., :2] / 8
    assert 0.4 < moves.std() < 1.5


def test_each_image_gets_its_own_kind_across_chunks():
    images = np.random.default_rng(0).integers(0, 256, (600, 8, 8, 3), np.uint8)
    kinds = np.array([3, 4] * 300)
    found = corrupt(images, kinds, np.random.default_rng(0))
    for row, name in ((0, "brightness"), (1, "contrast"), (598, "brightness"), (599, "contrast")):
        np.testing.assert_array_equal(found[row], apply(name, images[[row]])[0])
