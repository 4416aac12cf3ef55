import os
import uuid

import numpy as np
import pytest

from rdbench_jax._platform import caches, command
from rdbench_jax._platform.feature_store import FeatureStore, complete, content_keys
from rdbench_jax.data.images.cache import cached

SIZE = 100_000  # bytes in each entry, about


@pytest.fixture(autouse=True)
def _room_for_three(tmp_path, monkeypatch):
    monkeypatch.setenv("RDBENCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RDBENCH_CACHE_GB", str(3.5 * SIZE / 1e9))


def pixels(name, size=SIZE):
    return cached(name, "px", name, lambda: np.ones(size, np.uint8))


def features(width=SIZE // 8):
    """Two examples' features, and whether any had to be computed."""
    computed = []

    def compute(rows, stores):
        computed.append(rows)
        yield [np.outer(rows + 1, np.ones(width))]

    (found,) = complete(
        [FeatureStore("0" * 32)], content_keys([b"a", b"b"]), width, compute, "", "row"
    )
    np.testing.assert_array_equal(found, np.outer([1, 2], np.ones(width)))
    return bool(computed)


def program(folder):
    (folder / "programs").mkdir(exist_ok=True)
    (folder / "programs" / f"jit_step-{uuid.uuid4().hex * 2}-cache").write_bytes(bytes(SIZE))


def a_day_passes(folder):
    for path in folder.rglob("*"):
        os.utime(path, (path.stat().st_atime - 86400, path.stat().st_mtime - 86400))


def stored(folder):
    return {path.stem for path in folder.rglob("*.npy")}


def test_the_caches_share_one_limit_and_the_least_recently_used_go_first(tmp_path):
    for use in (features, lambda: pixels("a"), lambda: program(tmp_path), features):
        use()
        a_day_passes(tmp_path)
    pixels("b")
    assert stored(tmp_path) == {"b"}
    assert list(tmp_path.glob("programs/*"))
    pixels("c")
    assert not list(tmp_path.glob("programs/*"))
    assert not features()


def test_data_over_the_limit_stays_while_it_is_recent_or_mapped(tmp_path):
    pixels("large", 10 * SIZE)
    caches.trim()
    mapped = cached("large", "px", "large", pytest.fail)[5:]
    a_day_passes(tmp_path)
    caches.trim()
    assert stored(tmp_path) == {"large"}
    del mapped
    caches.trim()
    assert not stored(tmp_path)


def test_a_command_trims_its_programs_and_no_file_of_the_users(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(caches, "keep_compiled_programs", lambda: None)
    own = [tmp_path / name for name in ("images/cats/1.npy", "features/run/all.npz", "programs/a")]
    for path in own:
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(SIZE))
    for _ in range(5):
        program(tmp_path)
    a_day_passes(tmp_path)
    assert command.run(lambda _: None, []) == 0
    assert len(list(tmp_path.glob("programs/jit*"))) == 3
    assert all(path.exists() for path in own)

    monkeypatch.setenv("RDBENCH_CACHE_GB", "5 GB")
    assert command.run(pytest.fail, []) != 0
    assert "number of gigabytes" in capsys.readouterr().err


def test_features_are_right_whichever_byte_of_their_file_is_damaged(tmp_path):
    features(width=3)
    (part,) = tmp_path.rglob("*.npz")
    whole, recomputed = part.read_bytes(), 0
    for at in range(len(whole)):
        for other in tmp_path.rglob("*.npz"):
            other.unlink()
        part.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        recomputed += features(width=3)
    assert recomputed > len(whole) / 2
