import shutil

import numpy as np
import pytest

from rdbench_jax import metrics
from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.scores import gaps, score
from tests.data.test_tfds import prepare_imagenet
from tests.fake_data import CLASSES, write_imagenet

A, C, N = metrics.ALIGNED, metrics.CONFLICTING, metrics.NEUTRAL


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("watermark")
    write_imagenet(root / "imagenet", sizes=(56, 2))
    return root


@pytest.fixture
def folder(tmp_path):
    write_imagenet(tmp_path / "imagenet", sizes=(3, 1))
    return tmp_path / "imagenet"


def load(root, bias="hmhp", seed=0, **fields):
    fields = {"dir": str(root), "image_size": 8, **fields}
    overrides = {"seed": seed} | {f"data.{name}": value for name, value in fields.items()}
    return DatasetCache().load(load_config(f"watermark_bfr:scale=small,bias={bias}", overrides))


def test_splits_are_disjoint_and_held_out_images_come_with_and_without(root):
    dataset = load(root)
    assert dataset.class_names == tuple(CLASSES)
    seen = []
    for split in dataset.splits().values():
        np.testing.assert_array_equal(split.inputs["image"][:, 0, 0, 0], 40 * split.labels)
        np.testing.assert_array_equal(split.inputs["marked"], split.attributes)
        seen.append({image.tobytes() for image in split.inputs["image"]})
    assert [*map(len, seen), len(set.union(*seen))] == [200, 24, 8, 232]
    for split in (dataset.validation, dataset.test):
        assert split.copies == 2
        plain, marked = (split.inputs["image"][split.attributes == value] for value in (0, 1))
        np.testing.assert_array_equal(plain, marked)


@pytest.mark.parametrize(
    ("bias", "watermarks", "kinds"),
    [
        ("hmhp", [49, 1, 49, 1], [[C, A], [A, C]] * 2),
        ("lmlp", [43, 7, 43, 7], [[C, A], [A, C]] * 2),
        ("hmlp", [49, 0, 0, 0], [[N, A]] + [[N, C]] * 3),
        ("unbiased", [25] * 4, [[N, N]] * 4),
    ],
)
def test_each_bias_marks_its_quota_of_fifty(root, bias, watermarks, kinds):
    dataset = load(root, bias)
    assert dataset.train_counts.tolist() == [[50 - count, count] for count in watermarks]
    assert dataset.group_kinds.tolist() == kinds


def test_the_seed_moves_only_the_training_watermarks(root):
    first, second = load(root, "lmlp"), load(root, "lmlp", seed=1)
    assert (first.fingerprint, first.prepare) == (second.fingerprint, second.prepare)
    np.testing.assert_array_equal(first.train.inputs["image"], second.train.inputs["image"])
    assert (first.train.attributes != second.train.attributes).any()


def test_the_watermark_is_white_at_its_opacity_and_stays_in_its_box(root):
    prepare = load(root, opacity=0.25).prepare
    images = np.full((2, 84, 84, 3), 55, np.uint8)
    normalized = prepare({"image": images, "marked": np.array([0.0, 1.0])})
    plain, marked = 255 * (np.asarray(normalized) * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406])
    np.testing.assert_allclose(plain, 55, atol=1e-3)
    assert np.unique(marked.round()).tolist() == [55, 105]
    rows, columns, _ = np.nonzero(marked > 56)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (34, 47, 1, 70)
    np.testing.assert_allclose(prepare({"image": images[:1]}), normalized[:1], atol=1e-6)


def test_the_three_test_sets_score_a_model_that_follows_the_watermark(root):
    dataset = load(root, marked_rate=0.9, other_rate=0.2)
    test = dataset.test
    follows = (test.labels % 2 == 0) == (test.attributes == 1)
    figures = score(np.where(follows, test.labels, test.labels ^ 1), test, dataset).figures
    found = [figures[f"{name}_accuracy"] for name in ("clean", "matched", "shifted")]
    assert found == pytest.approx([0.5, (0.9 + 0.8) / 2, (0.2 + 0.1) / 2])
    assert gaps(figures, dataset) == pytest.approx({"shift": -0.7})


def test_stray_files_nesting_and_the_folders_name_change_nothing(folder):
    expected = load(folder.parent).fingerprint
    first = folder / "train" / CLASSES[0]
    first.rename(folder / "images")
    first.mkdir()
    (folder / "images").rename(first / "images")
    for place in (folder / "train", folder / "val" / CLASSES[1], first):
        (place / ".ipynb_checkpoints").mkdir()
        for name in (".DS_Store", "._a.png", "Thumbs.db", "boxes.txt", ".ipynb_checkpoints/a.png"):
            (place / name).write_text("stray")
    folder.rename(folder.parent / "mine")
    assert load(folder.parent, folder="mine").fingerprint == expected
    assert load("", folder=str(folder.parent / "mine")).fingerprint == expected


def remove(folder, pattern):
    for path in list(folder.glob(pattern)):
        path.unlink()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: shutil.rmtree(f / "val"), "there is no .*val"),
        (lambda f: (f / "val/flat.JPEG").touch(), "flat.JPEG has no class"),
        (lambda f: shutil.rmtree(f / "val" / CLASSES[2]), f"{CLASSES[2]}' is in only one"),
        (lambda f: remove(f, f"val/{CLASSES[2]}/*"), f"{CLASSES[2]} holds no images"),
        (lambda f: remove(f, f"train/{CLASSES[2]}/*_[01].png"), "under two training images"),
        (lambda f: (f / "val" / CLASSES[2] / "empty.jpg").touch(), "empty.jpg is unreadable"),
        (lambda f: [(f / f"train/{n}").mkdir() for n in range(997)], "1,001 class folders"),
    ],
)
def test_a_faulty_folder_is_named(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(UserError, match=cause):
        load(folder.parent)


def test_settings_that_contradict_each_other_are_refused(root):
    with pytest.raises(UserError, match="at least the second"):
        load(root, marked_rate=0.01)
    with pytest.raises(UserError, match=r"not data\.folder"):
        load(root, folder="mine", source="tfds")


def test_caps_keep_evenly_spaced_classes_and_the_same_images_by_either_route(tmp_path):
    write_imagenet(tmp_path / "imagenet", sizes=(12, 2))
    prepare_imagenet(tmp_path)
    caps = {"max_classes": 2, "max_per_class": 10}
    files, records = (load(tmp_path, source=source, **caps) for source in ("files", "tfds"))
    assert files.class_names == records.class_names == (CLASSES[0], CLASSES[len(CLASSES) // 2])
    assert files.train_counts.sum(axis=1).tolist() == [9, 9]
    np.testing.assert_array_equal(files.train.inputs["image"], records.train.inputs["image"])
