"""What is particular to Dogs & Cats. test_sets.py has the rest."""

import numpy as np
import pytest

from rdbench_jax.configuration import base_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.images.decoding import decode
from rdbench_jax.errors import UserError
from tests.data.fakes import dogs_and_cats as fake
from tests.data.loading import assert_same_examples, notes
from tests.fake_data import edit

BRIGHT, DARK = "list_bright.txt", "list_dark.txt"
TINY = {"test_per_group": 2, "validation_per_group": 1}


@pytest.fixture
def folder(tmp_path):
    fake.write(tmp_path)
    return tmp_path / "dogs_and_cats"


def load(folder, bias="natural", seed=0, sizes=TINY, **fields):
    config = base_config("", data="dogs_and_cats", method="erm", bias=bias, model="mlp")
    config.seed = seed
    config.data.update({"dir": str(folder.parent), "image_size": 8, **sizes, **fields})
    return DatasetCache().load(config)


def names_in(folder, split):
    paths = (folder / "train").iterdir()
    by_pixels = {decode(str(path), 8).tobytes(): path.name for path in paths}
    return [by_pixels[image.tobytes()] for image in split.inputs["image"]]


def counts(dataset):
    return [dataset.counts(split).ravel().tolist() for split in dataset.splits().values()]


def test_each_listed_image_is_used_once_with_its_animal_and_colour(folder):
    dataset = load(folder)
    assert (dataset.class_names, dataset.attribute_names) == (("cat", "dog"), ("bright", "dark"))
    assert counts(dataset) == [[5, 19, 22, 6], [1] * 4, [2] * 4]
    found = {}
    for split in dataset.splits().values():
        found.update(zip(names_in(folder, split), 2 * split.labels + split.attributes, strict=True))
    assert found == fake.GROUPS
    assert "official counts" in notes(dataset)


def test_the_test_images_never_change(folder):
    expected = [
        *(f"cat.{number}.jpg" for number in (19, 2, 22, 3)),
        *(f"dog.{number}.jpg" for number in (23, 27, 32, 6)),
    ]
    for dataset in (load(folder), load(folder, "hmhp", seed=3, validation_per_group=2)):
        assert names_in(folder, dataset.test) == expected


def test_the_bias_is_bright_dogs_and_dark_cats(folder):
    dataset = load(folder, "hmhp", correlation=0.95)
    assert counts(dataset) == [[1, 19, 19, 1], [1] * 4, [2] * 4]
    assert dataset.bias_targets.tolist() == [1, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"),
        lambda content: b"\n" + content.replace(b"\n", b" \n\t\n").rstrip(),
        lambda content: content.upper(),
        lambda content: b"\n".join(content.split()[::-1] * 2),
        lambda content: b"".join(b'"train\\%s",\n' % name for name in content.split()),
    ],
    ids=["windows", "blanks", "case", "order and repeats", "quoted paths"],
)
def test_lists_as_people_save_them_give_the_same_data(folder, change):
    expected = load(folder)
    edit(folder / BRIGHT, change)
    edit(folder / DARK, change)
    found = load(folder)
    assert_same_examples(found, expected)
    assert (found.fingerprint, found.contents) == (expected.fingerprint, expected.contents)


def test_the_files_letter_case_changes_nothing(folder):
    expected = load(folder)
    (folder / "train/dog.3.jpg").rename(folder / "train/Dog.3.JPG")
    assert_same_examples(load(folder), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content + b"DOG.3.jpg\n", r"dog\.3\.jpg, are in both .*list_bright"),
        (lambda content: content + b"dog.77.jpg\n", r"dog\.77\.jpg is missing"),
        (lambda content: content[:-4], r"list_dark\.txt, line 31: .* found 'dog\.33\.'"),
        (lambda content: content.replace(b"\n", b" ", 1), r"list_dark\.txt, line 1: expected one"),
        (lambda content: content.decode().encode("utf-16"), r"list_dark\.txt is not UTF-8"),
        (lambda content: b"\n", r"list_dark\.txt names no image"),
        (lambda content: content.split(b"dog.28")[0], r"list_dark\.txt names 3 dog.*none for"),
    ],
)
def test_a_faulty_list_is_explained(folder, change, cause):
    edit(folder / DARK, change)
    with pytest.raises(UserError, match=cause):
        load(folder)


def test_a_missing_list_gets_the_layout(folder):
    (folder / BRIGHT).unlink()
    with pytest.raises(UserError, match=r"(?s)there is no .*list_bright\.txt.*feidfoe"):
        load(folder)


def test_a_skipped_image_moves_no_other(folder):
    expected = [names_in(folder, split) for split in load(folder).splits().values()]
    (folder / "train" / expected[2].pop(0)).unlink()
    dataset = load(folder, skip_damaged=True)
    assert [names_in(folder, split) for split in dataset.splits().values()] == expected


@pytest.mark.slow
def test_the_real_counts(real_data):
    folder = real_data("dogs_and_cats") / "dogs_and_cats"
    dataset = load(folder, "hmhp", sizes={}, correlation=0.95)
    assert counts(dataset) == [[208, 3948, 3948, 208], [200] * 4, [600] * 4]
    assert "official counts" not in notes(dataset)
    np.testing.assert_array_equal(dataset.bias_targets, [1, 0])
