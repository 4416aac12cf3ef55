import numpy as np
import pytest
from PIL import Image

from rdbench_jax.data.images.decoding import decode, list_images, normalize_photos
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.images.store import open_images
from rdbench_jax.errors import UserError


def with_palette():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 200, 100, 50])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("bilevel.png", Image.new("1", (4, 4), 1), {}, (255, 255, 255)),
        ("grey.jpg", Image.new("L", (4, 4), 90), {}, (90, 90, 90)),
        ("deep.png", Image.new("I;16", (4, 4), 90 * 257), {}, (90, 90, 90)),
        ("deep.tif", Image.new("I;16B", (4, 4), 90 * 257), {}, (90, 90, 90)),
        ("deep.pgm", Image.new("I;16", (4, 4), 90 * 257), {}, (90, 90, 90)),
        ("deep-clear.png", Image.new("I;16", (4, 4), 700), {"transparency": 700}, (255, 255, 255)),
        ("palette.gif", with_palette(), {}, (200, 100, 50)),
        ("palette-clear.png", with_palette(), {"transparency": 1}, (255, 255, 255)),
        ("ink.jpg", Image.new("CMYK", (4, 4), (255, 0, 155, 0)), {}, (0, 255, 100)),
        ("clear.png", Image.new("RGBA", (4, 4), (9, 9, 9, 0)), {}, (255, 255, 255)),
        ("fifth.png", Image.new("RGBA", (4, 4), (0, 255, 5, 51)), {}, (204, 255, 205)),
        ("grey-fifth.png", Image.new("LA", (4, 4), (0, 51)), {}, (204, 204, 204)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_image_gives_its_colour_over_white(tmp_path, name, image, options, expected):
    image.save(tmp_path / name, **options)
    pixels = decode(str(tmp_path / name), 4)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, np.broadcast_to(expected, (4, 4, 3)), atol=1)


@pytest.mark.parametrize("memory_limit", [0, 100], ids=["streamed", "in memory"])
def test_a_jpegs_central_square_keeps_its_pixels_under_each_crop(tmp_path, memory_limit):
    noise = np.random.default_rng(0).integers(0, 256, (12, 8, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        whole = image.crop((0, 2, 8, 10)).resize((4, 4), Image.Resampling.BILINEAR)
        half = np.asarray(image)[4:8, 2:6]
    for crop, expected in ((1.0, whole), (0.5, half)):
        (rows,), _ = open_images(tmp_path, [["a.jpg"]], Framing(4, crop), memory_limit)
        np.testing.assert_array_equal(rows[np.array([0])][0], expected)
    encoded = PhotoEncoder(Framing(4, 0.5), normalize_photos)([tmp_path / "a.jpg"])["image"]
    np.testing.assert_array_equal(encoded[np.array([0])][0], half)


@pytest.mark.parametrize("memory_limit", [0, 100], ids=["streamed", "in memory"])
def test_workers_decode_as_pillow_does_in_this_process(tmp_path, monkeypatch, memory_limit):
    noise = np.random.default_rng(0).integers(0, 256, (150, 24, 24, 3), np.uint8)
    paths = [tmp_path / f"{row}.jpg" for row in range(len(noise))]
    for path, picture in zip(paths, noise, strict=True):
        Image.fromarray(picture).save(path)
    paths[140].write_bytes(paths[140].read_bytes()[:-50])
    names = [[path.name for path in paths]]
    with pytest.raises(UserError, match=r"1 image\(s\) can't be used:\n.*/140\.jpg"):
        open_images(tmp_path, names, Framing(24), memory_limit)
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    (rows,), _ = open_images(tmp_path, names, Framing(24), memory_limit)
    expected = np.stack([Image.open(path) for path in paths])
    order = np.random.default_rng(0).permutation(150).reshape(3, 50)
    np.testing.assert_array_equal(rows[order], expected[order])


def test_stray_files_are_not_listed(tmp_path):
    for name in ("b.JPEG", "a b.png", "._b.JPEG", ".DS_Store", "Thumbs.db", "desktop.ini", "c.txt"):
        (tmp_path / name).touch()
    (tmp_path / "folder.jpg").mkdir()
    assert list_images(tmp_path) == ["a b.png", "b.JPEG"]


def test_a_dangling_link_is_named_and_not_left_out(tmp_path):
    (tmp_path / "a.jpg").symlink_to(tmp_path / "gone.jpg")
    with pytest.raises(UserError, match=r"a\.jpg is missing"):
        open_images(tmp_path, [list_images(tmp_path)], Framing(4), 100)


def test_uncompressed_pictures_of_one_length_are_told_apart(tmp_path):
    found = []
    for colour in ("red", "blue"):
        Image.new("RGB", (4, 4), colour).save(tmp_path / "a.BMP")
        found.append(open_images(tmp_path, [["a.BMP"]], Framing(4), 1)[1].tolist())
    assert found[0] != found[1]


NOISE = np.random.default_rng(0).integers(0, 256, (6, 4, 3), np.uint8)
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: NOISE,
    2: NOISE[:, ::-1],
    3: NOISE[::-1, ::-1],
    4: NOISE[::-1],
    5: NOISE.swapaxes(0, 1),
    6: np.rot90(NOISE),
    7: NOISE[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(NOISE, -1),
}


@pytest.mark.parametrize("ending", ["png", "webp", "tif"])
def test_every_exif_orientation_is_turned_upright_once(tmp_path, ending):
    encode, path = PhotoEncoder(Framing(4, 1.0), normalize_photos), tmp_path / f"a.{ending}"
    for orientation, pixels in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(pixels).save(path, exif=exif, lossless=True)
        with Image.open(path) as opened:
            np.testing.assert_array_equal(encode([path, opened])["image"], [NOISE[1:5]] * 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tags", [b"junk", b"II*\0", b"II*\0\x08\0\0\0\xff\xff\x12\x01"])
def test_damaged_tags_leave_a_picture_as_it_is(tmp_path, tags):
    Image.fromarray(NOISE).save(tmp_path / "a.png", exif=b"Exif\0\0" + tags)
    np.testing.assert_array_equal(decode(str(tmp_path / "a.png"), 4), NOISE[1:5])


def test_arrays_are_read_as_bytes_or_as_floats_up_to_one():
    encode = PhotoEncoder(Framing(4, 1.0), normalize_photos)
    found = encode([NOISE, NOISE.astype(int), NOISE / 255])["image"]
    np.testing.assert_array_equal(found, [NOISE[1:5]] * 3)
    for wrong, message in (
        (NOISE.astype(float), "floats from 0 to 1"),
        (NOISE / 255 - 0.5, "Don't normalise"),
        (NOISE.T, "channels last"),
    ):
        with pytest.raises(UserError, match=message):
            encode([wrong])
