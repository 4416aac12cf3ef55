import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from rdbench_jax.data.images import store
from rdbench_jax.data.images.cache import cached
from tests.full_disk import files_limited_to


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RDBENCH_CACHE_DIR", str(tmp_path / "cache"))


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def test_of_several_that_ask_at_once_one_makes_it_and_all_map_its_file():
    made, together = [], threading.Barrier(4)

    def make():
        made.append(np.random.default_rng(0).random(10**6))
        return np.sort(made[0])

    def ask(_):
        together.wait()
        return cached("source", "kind", "1", make)

    with ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(ask, range(4)))
    assert len(made) == 1
    for array in arrays:
        assert is_mapped(array)
        np.testing.assert_array_equal(array, np.sort(made[0]))


def test_a_new_version_replaces_the_old_which_its_reader_keeps(tmp_path):
    old = cached("source", "kind", "1", lambda: np.arange(10_000))
    assert cached("source", "kind", "2", lambda: np.arange(0)).shape == (0,)
    assert [path.name for path in tmp_path.rglob("*.npy")] == ["2.npy"]
    np.testing.assert_array_equal(old, np.arange(10_000))


def test_a_full_disk_costs_only_the_caching(tmp_path, caplog):
    with files_limited_to(5000):
        array = cached("source", "kind", "1", lambda: np.arange(10_000))
    np.testing.assert_array_equal(array, np.arange(10_000))
    assert "weren't cached" in caplog.text
    assert not list(tmp_path.glob("cache/images/*/*"))


def test_any_damage_to_a_header_has_the_entry_made_again(tmp_path):
    expected = np.arange(200, dtype=np.uint8).reshape(20, 10)
    cached("source", "kind", "1", expected.copy)
    (entry,) = tmp_path.rglob("*.npy")
    whole = entry.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 3]) + whole[at + 1 :] for at in range(128)]
    for damaged in (*flipped, whole.replace(b"|u1", b"|i1"), whole[:-9], b""):
        entry.write_bytes(damaged)
        np.testing.assert_array_equal(
            cached("source", "kind", "1", expected.copy), expected, strict=True
        )
        assert entry.read_bytes() == whole


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (4, 4), "red").save(tmp_path / "a.bmp")
    return lambda: store.open_images(tmp_path, [["a.bmp"]], store.Framing(4), 1)[0][0][
        0, 0, 0
    ].tolist()


def test_an_image_overwritten_in_place_is_decoded_again(photo, tmp_path):
    assert photo() == [255, 0, 0]
    before = os.stat(tmp_path / "a.bmp")
    while os.stat(tmp_path / "a.bmp").st_ctime_ns == before.st_ctime_ns:
        Image.new("RGB", (4, 4), "blue").save(tmp_path / "a.bmp")
        os.utime(tmp_path / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert photo() == [0, 0, 255]


def test_pixels_of_the_released_decoder_are_not_served(photo, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(store, "_DECODER_VERSION", 2)
        released.setattr(store, "_decode_all", lambda *_: np.zeros((1, 4, 4, 3), np.uint8))
        assert photo() == [0, 0, 0]
    assert photo() == [255, 0, 0]
