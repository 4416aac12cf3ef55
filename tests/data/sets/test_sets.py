"""What every registered data set must do, checked on a small generated copy in its real layout.

A set NAME needs a module tests/data/fakes/NAME.py with:

    CONFIG: the name of its config.
    write(root): writes the files, no two examples alike, and returns overrides of the config.
    ESSENTIAL: one file under root that can't be done without.
    change_test(root): changes the content of test examples, and of no others.
    MODEL: optional; the cheapest model for it, if that isn't the MLP.
"""

import importlib
import itertools
import json
import shutil

import jax
import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DATASETS, DatasetCache
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.experiment import run_experiment

NAMES = sorted(DATASETS)
JUNK = bytes(range(255, -1, -1)) * 3


class Copy:
    """A generated copy of a data set, which a test may change."""

    def __init__(self, name, root):
        self.name, self.root = name, root
        self.fake = importlib.import_module(f"tests.data.fakes.{name}")
        root.mkdir(exist_ok=True)
        self.overrides = {"data.dir": str(root), **self.fake.write(root)}

    def config(self, options="", **fields):
        model = getattr(self.fake, "MODEL", "mlp")
        spec = f"{self.fake.CONFIG}:scale=small,model={model},{options}"
        return load_config(spec, self.overrides | fields)

    def load(self, options=""):
        return DatasetCache().load(self.config(options))


def stored(split):
    return split.read(np.arange(len(split)))


def contents(dataset):
    splits = dataset.splits().items()
    arrays = {name: [stored(s), s.labels, s.attributes, s.identities] for name, s in splits}
    return arrays | {
        "names": [
            dataset.class_names,
            dataset.attribute_names,
            dataset.fingerprint,
            dataset.contents,
        ]
    }


def examples(split):
    return {b"".join(map(np.ndarray.tobytes, row)) for row in rows(split)}


def rows(split):
    columns = (array.reshape(len(split), -1) for array in stored(split).values())
    return zip(*columns, strict=True)


@pytest.fixture(scope="module", params=NAMES)
def untouched(request, tmp_path_factory):
    copy = Copy(request.param, tmp_path_factory.mktemp(request.param))
    return copy, copy.load()


@pytest.fixture
def dataset(untouched):
    return untouched[1]


@pytest.fixture
def copy(untouched, tmp_path):
    if untouched[0].fake.ESSENTIAL is None:
        pytest.skip("the data set has no files")
    return Copy(untouched[0].name, tmp_path / "data")


def test_types_and_shapes(untouched):
    copy, dataset = untouched
    assert copy.config().data.name == copy.name
    for names in (dataset.class_names, dataset.attribute_names):
        assert all(isinstance(name, str) for name in names)
        assert len(set(names)) == len(names)
    shapes, prepare = set(), jax.jit(dataset.prepare)
    for split in dataset.splits().values():
        for codes, count in (
            (split.labels, dataset.num_classes),
            (split.attributes, dataset.num_attributes),
        ):
            assert (codes.dtype, codes.shape) == (np.int32, (len(split),))
            assert 0 <= codes.min() <= codes.max() < count
        if dataset.identity_names:
            assert split.identities.shape == (len(split), len(dataset.identity_names))
        inputs = np.asarray(prepare(split.read(np.array([0, len(split) - 1]))))
        assert inputs.dtype == (np.int32 if dataset.modality == "text" else np.float32)
        assert inputs.ndim == {"image": 4, "text": 3, "table": 2}[dataset.modality]
        assert dataset.modality == "table" or inputs.shape[-1] == 3
        assert np.isfinite(inputs).all()
        shapes.add(inputs.shape)
    assert len(shapes) == 1


def test_reloading_gives_the_same(untouched):
    copy, dataset = untouched
    np.testing.assert_equal(contents(copy.load()), contents(dataset))


def test_the_seed_leaves_the_fingerprint_alone(untouched):
    copy, dataset = untouched
    assert DatasetCache().load(copy.config(seed=1)).fingerprint == dataset.fingerprint


def test_the_splits_are_disjoint(dataset):
    for one, other in itertools.combinations(map(examples, dataset.splits().values()), 2):
        assert not one & other


def test_stray_files_are_ignored(copy, dataset):
    for path in [copy.root, *copy.root.rglob("*")]:
        if path.is_dir():
            for name in (".DS_Store", "Thumbs.db", ".ipynb_checkpoints/a-checkpoint.jpg"):
                (path / name).parent.mkdir(exist_ok=True)
                (path / name).write_bytes(JUNK)
        if path != copy.root:
            path.with_name(f"._{path.name}").write_bytes(JUNK)
    np.testing.assert_equal(contents(copy.load()), contents(dataset))


def test_missing_data_gets_the_layout(copy):
    config = copy.config()
    shutil.rmtree(copy.root / copy.fake.ESSENTIAL.split("/")[0])
    with pytest.raises(MissingData, match=r"DIR/|data\.path"):
        DatasetCache().load(config)


def test_a_broken_file_is_named(copy):
    path = copy.root / copy.fake.ESSENTIAL
    assert path.is_file()
    path.write_bytes(JUNK)
    with pytest.raises(UserError) as error:
        copy.load()
    assert str(path) in str(error.value)
    assert not isinstance(error.value, MissingData)


def test_an_emptied_folder_is_incomplete_and_not_absent(copy):
    if copy.name == "custom":
        pytest.skip("the data is a single file")
    folder = copy.root / copy.fake.ESSENTIAL.split("/")[0]
    shutil.rmtree(folder)
    folder.mkdir()
    with pytest.raises(UserError) as error:
        copy.load()
    assert not isinstance(error.value, MissingData)


def test_a_bias_is_reached_or_refused(untouched):
    copy, natural = untouched
    try:
        unbiased, biased = copy.load("bias=unbiased"), copy.load("bias=hmhp")
    except UserError as error:
        reason = str(error)
    else:
        # Quotas are rounded, so an even class can be uneven by one example.
        assert np.ptp(unbiased.train_counts, axis=1).max() <= 1
        counts = biased.train_counts
        assert counts.max(axis=1).sum() >= 0.8 * counts.sum()
        for name in ("validation", "test"):
            np.testing.assert_equal(contents(biased)[name], contents(natural)[name])
        return
    assert "impossible" in reason
    assert not natural.has_attributes or not natural.train_counts.all()


def test_training_never_sees_the_test_split(copy, dataset):
    copy.fake.change_test(copy.root)
    changed = copy.load()
    assert examples(changed.test) != examples(dataset.test)
    assert (changed.fingerprint, changed.contents) != (dataset.fingerprint, dataset.contents)
    for name in ("train", "validation"):
        np.testing.assert_equal(contents(changed)[name], contents(dataset)[name])


def test_the_full_recipe_builds(untouched):
    copy, _ = untouched
    config = load_config(copy.fake.CONFIG, copy.overrides)
    assert (config.data.name, config.scale) == (copy.name, "full")


@pytest.mark.slow
def test_two_steps_of_the_small_recipe(untouched, tmp_path):
    copy, dataset = untouched
    fields = {
        "train.steps": 2,
        "train.batch_size": 8,
        "train.eval_batch_size": 64,
        "train.steps_per_dispatch": 1,
        "monitor.layers": "",
        "stress.enabled": False,
    }
    run_experiment(copy.config(**fields), tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert 0 <= results["test"]["accuracy"] <= 1
    assert (results["test"]["worst_group_accuracy"] is not None) == dataset.has_attributes
    assert all(f"{name}_accuracy" in results["test"] for name in dataset.mixtures)
    assert np.sum(results["data"]["counts"]["test"]) == len(dataset.test)
