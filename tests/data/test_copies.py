"""Copies stay in one split, or get a note. Rows that merely coincide are left alone."""

import shutil

import numpy as np
import pandas as pd
import pytest

from rdbench_jax.data.splitting import TEST, draw_parts
from rdbench_jax.data.tabular.row_copies import row_copies
from tests.data.fakes import bar, cmnist
from tests.data.fakes._photos import write_photo
from tests.data.loading import load, notes
from tests.fake_data import edit

SMALL = "custom:scale=small"


def coin_flips(rows=100):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)).round(4), columns=[*"uvw"])
    return frame.assign(y=rng.integers(0, 2, rows))


def load_table(tmp_path, frame, **data):
    frame.to_csv(tmp_path / "t.csv", index=False)
    return load(SMALL, path=tmp_path / "t.csv", **data)


def shared(dataset):
    train, test = (
        {row.tobytes() for rows in split.inputs.values() for row in rows}
        for split in (dataset.train, dataset.test)
    )
    return len(train & test)


def test_copied_rows_stay_together_whatever_their_ids_and_spelling(tmp_path):
    padded = coin_flips().assign(u=lambda frame: frame["u"].map("{:.6f}".format))
    frame = pd.concat([coin_flips()] * 3 + [padded]).assign(id=range(400))
    dataset = load_table(tmp_path, frame)
    assert (shared(dataset), len(dataset.test)) == (0, 60)
    assert np.bincount(dataset.test.sources).tolist() == [4] * 15
    assert "the 300 copies" in notes(dataset)
    assert "share examples" not in notes(dataset)


@pytest.mark.parametrize(("times", "together"), [(4, False), (1, True)])
def test_without_copies_or_the_switch_each_row_is_drawn_alone(tmp_path, times, together):
    frame = pd.concat([coin_flips()] * times)
    dataset = load_table(tmp_path, frame, keep_copies_together=together)
    test = frame[draw_parts(frame["y"].to_numpy(), 0.15, 0.15) == TEST]
    np.testing.assert_equal(dataset.test.inputs, dataset.encode(test))
    assert ("share examples" in notes(dataset)) == (times > 1)


def test_a_given_split_that_shares_rows_loses_them(tmp_path):
    frame = coin_flips().assign(split=[0] * 60 + [1] * 20 + [2] * 20)
    dataset = load_table(tmp_path, pd.concat([frame, frame[:3].assign(split=2)]))
    assert (shared(dataset), len(dataset.test)) == (0, 20)
    assert "Left out 3 of 23 test examples, which have a copy in train" in notes(dataset)
    assert dataset.test.sources is None


def coincidences(kind, rng, rows=1000):
    if kind == "few values":
        return rng.integers(0, 3, (rows, 5))
    if kind == "rounded":
        return rng.lognormal(size=(rows, 1)).round(2)
    if kind == "dependent":
        return rng.poisson(rng.gamma(1, 1, (rows, 1)), (rows, 8))
    if kind == "often all zero":
        return rng.normal(size=(rows, 5)) * (rng.random((rows, 1)) < 0.7) + 0.0
    return rng.normal(size=(4, 8))[rng.integers(0, 4, rows)]


@pytest.mark.parametrize("kind", ["few values", "rounded", "dependent", "often all zero", "four"])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_rows_that_coincide_are_no_copies(kind, noise):
    rng = np.random.default_rng(0)
    cells = coincidences(kind, rng)
    labels = (cells[:, 0] > np.median(cells[:, 0])) ^ (rng.random(len(cells)) < noise)
    frame = pd.DataFrame(cells).astype(str)
    assert frame.duplicated().sum() > 200
    assert row_copies(frame, labels).tolist() == list(range(len(cells)))


def test_copies_are_found_among_coincidences():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(coincidences("dependent", rng)).astype(str)
    keys = row_copies(pd.concat([frame] * 2), np.tile(rng.integers(0, 2, len(frame)), 2))
    assert np.mean(keys[: len(frame)] == keys[len(frame) :]) > 0.8


def test_images_under_other_names_stay_together(tmp_path):
    for name in ("cat", "dog"):
        for number in range(10):
            write_photo(original := tmp_path / name / f"{number}.png")
            for prefix in "ab":
                shutil.copy(original, original.with_name(f"{prefix}{number}.png"))
    together = load(SMALL, path=tmp_path, image_size=8)
    assert shared(together) == 0
    assert set(np.bincount(together.test.sources)) == {3}
    apart = load(SMALL, path=tmp_path, image_size=8, keep_copies_together=False)
    assert shared(apart) > 0
    assert "share examples" in notes(apart)


def test_built_in_sets_note_what_their_splits_share(tmp_path):
    bar.write(tmp_path)
    shutil.copy(tmp_path / "bar/train/diving_0.jpg", tmp_path / "bar/test/diving_4.jpg")
    assert "1 of 12 test examples have a copy" in notes(load("bar_did", dir=tmp_path, image_size=8))
    cmnist.write(tmp_path)
    first = (tmp_path / cmnist.ESSENTIAL).read_bytes()[16:800]
    edit(tmp_path / "mnist/t10k-images-idx3-ubyte", lambda content: content[:-784] + first)
    assert "1 of 200 test examples have a copy" in notes(load("cmnist_did", dir=tmp_path))


def test_a_column_of_record_numbers_hides_no_copy():
    rng = np.random.default_rng(0)
    rows = np.repeat(rng.normal(size=(100, 3)).round(3), 4, axis=0)
    table = pd.DataFrame(rows).assign(record=rng.choice(10**6, 400, replace=False)).astype(str)
    found = row_copies(table, np.repeat(rng.integers(2, size=100), 4))
    np.testing.assert_array_equal(found, np.arange(400) // 4 * 4)
