"""Photographs are known by their bytes, and damaged ones are listed or left out."""

import shutil

import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.data.images.imagenet import read_photos
from rdbench_jax.errors import UserError
from tests.data.fakes import bar, celeba, watermark
from tests.data.fakes._photos import write_photo
from tests.data.loading import load, notes
from tests.fake_data import edit


@pytest.mark.parametrize("fake", [bar, celeba, watermark])
def test_contents_follow_the_bytes_and_not_the_folder(tmp_path, fake):
    def read(root):
        config = load_config(fake.CONFIG, {"data.dir": str(root), "data.image_size": 8})
        return (
            read_photos(config) if fake is watermark else load(fake.CONFIG, dir=root, image_size=8)
        )

    fake.write(tmp_path / "here")
    first, moved = read(tmp_path / "here"), shutil.copytree(tmp_path / "here", tmp_path / "there")
    edit(tmp_path / "here" / fake.ESSENTIAL, lambda content: content + b"0")
    assert read(moved).contents == first.contents
    before = read(tmp_path / "here")
    edit(tmp_path / "here" / fake.ESSENTIAL, lambda content: content[:-1] + b"1")
    after = read(tmp_path / "here")
    assert after.fingerprint == before.fingerprint
    assert after.contents != before.contents


@pytest.mark.parametrize("memory_limit", [0, 100], ids=["streamed", "in memory"])
def test_every_unusable_image_is_listed_or_left_out(tmp_path, memory_limit):
    celeba.write(tmp_path)
    fields = {"dir": tmp_path, "image_size": 8, "memory_limit_mb": memory_limit}
    whole, folder = load(celeba.CONFIG, **fields), tmp_path / "celeba/img_align_celeba"
    (folder / "000001.jpg").unlink()
    (folder / "000002.jpg").write_bytes(b"")
    edit(folder / "000003.jpg", lambda content: content[:-60])
    listed = r"(?s)3 image.*1\.jpg is missing.*2\.jpg is unreadable.*3\.jpg is unr.*skip_damaged"
    with pytest.raises(UserError, match=listed):
        load(celeba.CONFIG, **fields)
    rest = load(celeba.CONFIG, skip_damaged=True, **fields)
    assert "000001.jpg, 000002.jpg, 000003.jpg." in notes(rest)
    for found, expected in zip(rest.splits().values(), whole.splits().values(), strict=True):
        rows = np.arange(len(found))
        np.testing.assert_equal(found.read(rows), expected.read(rows + 1))
        np.testing.assert_equal(found.labels, expected.labels[1:])


def test_a_long_list_states_its_limit(tmp_path):
    paths = [tmp_path / name / f"{number}.png" for name in ("cat", "dog") for number in range(50)]
    for path in paths:
        write_photo(path)
    for path in paths[24:76]:
        path.write_bytes(b"")
    with pytest.raises(UserError, match=r"and 2 more \(only the first 50 are listed\)"):
        load("custom", path=tmp_path, image_size=8)
    rest = load("custom", path=tmp_path, image_size=8, skip_damaged=True)
    assert sum(np.bincount(split.labels) for split in rest.splits().values()).tolist() == [24, 24]
    assert rest.test.sources is None
