"""What is particular to BAR, Waterbirds, NICO and UrbanCars. test_sets.py has the rest."""

import shutil

import numpy as np
import pytest
from PIL import Image

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.images.decoding import decode
from rdbench_jax.data.sets.waterbirds import read_splits
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.scores import score
from tests.data.fakes import bar, nico, urbancars, waterbirds
from tests.data.fakes._photos import write_photo
from tests.data.loading import notes
from tests.fake_data import edit


def load(fake, root, **fields):
    fields = {f"data.{name}": value for name, value in fields.items()}
    config = load_config(fake.CONFIG, {"data.dir": str(root), "data.image_size": 8, **fields})
    return DatasetCache().load(config)


def group_of(path, dataset, split, crop=1.0):
    """The names of the class and the attribute value that an image file was given."""
    matches = np.all(split.inputs["image"] == decode(str(path), 8, crop), axis=(1, 2, 3))
    (row,) = np.flatnonzero(matches)
    return dataset.class_names[split.labels[row]], dataset.attribute_names[split.attributes[row]]


def sizes_by_context(dataset, split, animal):
    counts = dataset.counts(split)[dataset.class_names.index(animal)]
    return {name: n for name, n in zip(dataset.attribute_names, counts, strict=True) if n}


def test_bar_takes_classes_from_names_and_validation_from_training(tmp_path):
    bar.write(tmp_path)
    dataset = load(bar, tmp_path)
    assert not dataset.has_attributes
    found = [np.bincount(split.labels).tolist() for split in dataset.splits().values()]
    assert found == [[3] * 6, [1] * 6, [2] * 6]
    assert group_of(tmp_path / bar.ESSENTIAL, dataset, dataset.test)[0] == "pole vaulting"
    assert "official counts" in notes(dataset)


@pytest.mark.parametrize("name", ["skiing_1.jpg", "diving.jpg", "diving_1 (copy).jpg"])
def test_bar_names_an_image_without_a_class(tmp_path, name):
    bar.write(tmp_path)
    write_photo(tmp_path / "bar/train" / name)
    with pytest.raises(UserError, match="isn't named CLASS_N") as error:
        load(bar, tmp_path)
    assert name in str(error.value)


@pytest.mark.slow
def test_real_bar_has_the_official_counts(real_data):
    dataset = load(bar, real_data("bar"))
    assert len(dataset.train) + len(dataset.validation) == 1941
    assert "official counts" not in notes(dataset)


def test_sets_outside_tfds_refuse_it(tmp_path):
    with pytest.raises(UserError, match="BAR can't be read through TFDS"):
        load(bar, tmp_path, source="tfds")


def test_waterbirds_reads_both_tables_alike(tmp_path):
    waterbirds.write(tmp_path)
    publishers = load(waterbirds, tmp_path, squash=False)
    assert [
        publishers.counts(s).tolist() for s in publishers.splits().values()
    ] == waterbirds.COUNTS
    image = tmp_path / waterbirds.FOLDER / "001.Bird/Bird_20_1.jpg"
    assert group_of(image, publishers, publishers.test, 7 / 8) == ("waterbird", "land")

    (tmp_path / waterbirds.ESSENTIAL).unlink()
    rows = [f"0;{name};{split};{y};{a}" for name, y, split, a in reversed(waterbirds.ROWS)]
    (tmp_path / "waterbirds/metadata_waterbirds.csv").write_text(
        "\n".join(["ID;Filename;Split;Y;A", *rows])
    )
    subpopbench = load(waterbirds, tmp_path, squash=False)
    for one, other in zip(publishers.splits().values(), subpopbench.splits().values(), strict=True):
        np.testing.assert_equal(vars(one), vars(other))


def test_waterbirds_is_squashed_and_then_cropped_as_its_authors_do(tmp_path):
    waterbirds.write(tmp_path)
    wide = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 50, 3), dtype=np.uint8))
    for path in (tmp_path / waterbirds.FOLDER).glob("*/Bird_1*"):
        wide.save(path, "PNG")
    theirs = np.asarray(wide.resize((16, 16), Image.Resampling.BILINEAR))[1:-1, 1:-1]
    dataset = load(waterbirds, tmp_path, image_size=14)
    np.testing.assert_allclose(dataset.validation.inputs["image"][0], theirs, atol=1)
    np.testing.assert_allclose(dataset.encode([np.asarray(wide)])["image"][0], theirs, atol=1)
    unsquashed = load(waterbirds, tmp_path, image_size=14, squash=False).validation.inputs["image"]
    assert np.abs(unsquashed[0] - theirs.astype(int)).mean() > 10


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"99,001.Bird/Bird_20_0.jpg,1,0,0,x", "lists '001.Bird/Bird_20_0.jpg' twice"),
        (b"99,new.jpg,1,3,0,x", "split='3' for 'new.jpg'"),
        (b"99,new.jpg,,0,0,x", "y='' for 'new.jpg'"),
        (b"99,new.jpg,1,0,water,x", r"metadata\.csv.*water"),
        (b"99,,1,0,0,x", "row without img_filename"),
        (b"99,new.jpg,1,0,0,x", r"new\.jpg is missing"),
    ],
)
def test_waterbirds_names_a_bad_row(tmp_path, row, message):
    waterbirds.write(tmp_path)
    edit(tmp_path / waterbirds.ESSENTIAL, lambda table: table + row)
    with pytest.raises(UserError, match=message):
        load(waterbirds, tmp_path)


def test_waterbirds_labels_alone_are_not_enough(tmp_path):
    waterbirds.write(tmp_path)
    for folder in (tmp_path / waterbirds.FOLDER).glob("*.Bird"):
        shutil.rmtree(folder)
    with pytest.raises(UserError, match="None of the images"):
        load(waterbirds, tmp_path)


def test_real_waterbirds_labels_have_the_official_counts(real_data):
    splits = read_splits(
        real_data("waterbirds-labels") / "waterbirds-labels/metadata_waterbirds.csv"
    )
    found = [np.bincount(2 * split.labels + split.attributes).tolist() for split in splits]
    assert found == [[3498, 184, 56, 1057], [467, 466, 133, 133], [2255, 2255, 642, 642]]


def test_nico_thins_the_published_contexts_to_a_long_tail(tmp_path):
    nico.write(tmp_path)
    nico.write_split(tmp_path, "train", 9)
    dataset = load(nico, tmp_path, tail_share=1 / 64)  # each context keeps half of the last one's
    for animal, contexts in nico.CONTEXTS.items():
        expected = dict(zip(contexts.split(), [9, 4, 2, 1, 1, 1, 1], strict=False))
        assert sizes_by_context(dataset, dataset.train, animal) == expected
        assert set(sizes_by_context(dataset, dataset.test, animal)) == set(contexts.split())
    image = tmp_path / nico.FOLDER / f"test/7_{nico.NUMBERS['in_street']}_0.jpg"
    assert group_of(image, dataset, dataset.test) == ("dog", "in_street")


def test_nico_without_its_names_trains_on_the_whole_folder(tmp_path):
    nico.write(tmp_path)
    shutil.rmtree(tmp_path / "nico/label_file")
    dataset = load(nico, tmp_path)
    assert (dataset.class_names, len(dataset.train)) == (("0", "7"), 64)
    assert "aren't comparable" in notes(dataset)


@pytest.mark.parametrize("name", ["7_1.jpg", "3_1_0.jpg", "7_99_0.jpg"])
def test_nico_names_an_image_without_a_group(tmp_path, name):
    nico.write(tmp_path)
    write_photo(tmp_path / nico.FOLDER / "val" / name)
    with pytest.raises(UserError, match=f"{name} isn't named"):
        load(nico, tmp_path)


@pytest.mark.parametrize(("folder", "superclass"), [("Animal", "animal"), ("vehicles", "vehicle")])
def test_nico_splits_the_original_release(tmp_path, folder, superclass):
    sizes = {"dog": {"on grass": 20, "At home": 10, "on snow": 5}, "cat": {"at home": 10, "up": 5}}
    for concept, contexts in sizes.items():
        for context, size in contexts.items():
            for index in range(size):
                write_photo(tmp_path / "NICO" / folder / concept / context / f"{index}.jpg")
    (tmp_path / "NICO" / folder / "dog/.ipynb_checkpoints").mkdir()
    dataset = load(nico, tmp_path, superclass=superclass, tail_share=0.5)
    assert [sizes_by_context(dataset, split, "dog") for split in dataset.splits().values()] == [
        {"on_grass": 14, "at_home": 3},
        {"on_grass": 2, "at_home": 1, "on_snow": 1},
        {"on_grass": 4, "at_home": 2, "on_snow": 1},
    ]
    assert sizes_by_context(dataset, dataset.train, "cat") == {"at_home": 7}
    images = np.concatenate([split.inputs["image"] for split in dataset.splits().values()])
    assert len(np.unique(images, axis=0)) == len(images)


def test_urbancars_has_two_attributes_and_leaves_masks_out(tmp_path):
    urbancars.write(tmp_path)
    dataset = load(urbancars, tmp_path)
    assert dataset.train_counts.tolist() == [[7, 5, 3, 1], [1, 3, 5, 7]]
    by_background, by_object = dataset.counts_by_attribute(dataset.train_counts)
    assert (by_background[0].tolist(), by_object[0].tolist()) == ([12, 4], [10, 6])
    group = group_of(tmp_path / urbancars.ESSENTIAL, dataset, dataset.validation)
    assert group == ("urban car", "country background, urban object")


def test_urbancars_scores_a_model_that_reads_the_background(tmp_path):
    urbancars.write(tmp_path)
    dataset = load(urbancars, tmp_path)
    figures = score(dataset.test.attributes // 2, dataset.test, dataset).figures
    assert figures["in_distribution_accuracy"] == pytest.approx(0.95)
    gaps = {
        name: figures[f"{mixture}_accuracy"] - figures[f"{baseline}_accuracy"]
        for name, (mixture, baseline) in dataset.gaps.items()
    }
    assert gaps == pytest.approx({"background": -0.95, "object": 0.05, "both": -0.95})


def test_urbancars_names_a_missing_group(tmp_path):
    urbancars.write(tmp_path)
    shutil.rmtree((tmp_path / urbancars.ESSENTIAL).parent)
    with pytest.raises(
        UserError, match=r"there is no .*val/obj-urban_bg-country_co_occur_obj-urban"
    ):
        load(urbancars, tmp_path)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("waterbirds_did", ("resnet50", 224, 300, 1e-3, 1e-4)),
        ("waterbirds_did:method=group_dro+bfr", ("resnet50", 224, 300, 1e-5, 1.0)),
        ("urbancars_bfr", ("resnet50", 256, 300, 1e-3, 1e-4)),
    ],
)
def test_full_recipes_are_the_published_ones(spec, expected):
    config = load_config(spec)
    rate, decay = config.optimizer.learning_rate, config.optimizer.weight_decay
    assert (config.model, config.data.image_size, config.train.epochs, rate, decay) == expected
    assert config.backbone.weights
    assert config.backbone.frozen == 0


def test_the_small_recipe_freezes_only_pretrained_layers():
    assert load_config("bar_did:scale=small").backbone.frozen > 0
    assert load_config("bar_did:scale=small,model=cnn").backbone.frozen == 0
