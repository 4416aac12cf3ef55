import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.images import store
from rdbench_jax.data.images.cache import cached
from tests.fake_data import write_imagenet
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


def test_a_huge_set_starts_again_without_asking_for_any_files_status(tmp_path, monkeypatch):
    write_imagenet(tmp_path / "photos")
    fields = {"data.folder": str(tmp_path / "photos"), "data.image_size": 32}
    config = load_config("watermark_bfr:scale=small,model=mlp", fields)
    surveyed = DatasetCache().load(config)
    monkeypatch.setattr(store, "_MOST_SURVEYED", 10)
    DatasetCache().load(config)

    asked, stat = [], os.stat
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path, **how: asked.append(str(path)) or stat(path, **how))
        again = DatasetCache().load(config)
    assert asked
    assert not [path for path in asked if path.endswith(".png")]
    assert (again.fingerprint, again.contents) == (surveyed.fingerprint, surveyed.contents)

    replaced = next(tmp_path.glob("photos/val/*/*.png"))
    Image.new("RGB", (10, 12), "lime").save(tmp_path / "new.png")
    (tmp_path / "new.png").replace(replaced)
    assert DatasetCache().load(config).contents != surveyed.contents
