import re

import numpy as np
import pytest
from PIL import Image

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.images.celeba_tables import read_annotations
from rdbench_jax.errors import UserError
from tests.fake_data import edit, write_celeba

ATTRIBUTES, PARTITIONS = "list_attr_celeba.txt", "list_eval_partition.txt"
FIRST_IMAGE = "img_align_celeba/000001.jpg"


@pytest.fixture
def folder(tmp_path):
    write_celeba(tmp_path / "celeba")
    return tmp_path / "celeba"


def load(folder, options="", **fields):
    fields = {"dir": str(folder.parent), "image_size": 16, **fields}
    overrides = {f"data.{name}": value for name, value in fields.items()}
    return DatasetCache().load(load_config(f"celeba_bfr:scale=small,{options}", overrides))


def train_pixels(dataset):
    return dataset.train.read(np.arange(len(dataset.train)))["image"]


def test_images_labels_and_splits_line_up(tmp_path):
    signs, partitions = write_celeba(tmp_path / "celeba")
    dataset = load(tmp_path / "celeba", target="smiling", attribute="BLOND_HAIR")
    assert dataset.class_names == ("not Smiling", "Smiling")
    for part, split in enumerate(dataset.splits().values()):
        np.testing.assert_array_equal(split.labels, signs[partitions == part, 3] > 0)
        is_red = split.inputs["image"][..., 0].mean(axis=(1, 2)) > 128
        np.testing.assert_array_equal(split.attributes, is_red)


@pytest.mark.parametrize("place", ["celebA_v1.0", "celebA/data"])
def test_the_folders_of_wilds_and_group_dro_are_found(folder, place):
    expected = load(folder)
    moved = folder.parent / "other" / place
    moved.mkdir(parents=True)
    (folder / "img_align_celeba").rename(moved / "img_align_celeba")
    _, names, *rows = (folder / ATTRIBUTES).read_text().splitlines()
    partitions = (folder / PARTITIONS).read_text().splitlines()
    tables = {
        ATTRIBUTES: [f"image_id {names}", *rows],
        PARTITIONS: ["image_id partition", *partitions],
    }
    for name, lines in tables.items():
        (moved / name).with_suffix(".csv").write_text("\n".join(",".join(x.split()) for x in lines))
    found = load(folder.parent / "other" / "celeba")
    assert (found.fingerprint, found.contents) == (expected.fingerprint, expected.contents)


def test_cross_targets_are_read_and_leave_the_fingerprint_alone(tmp_path):
    signs, partitions = write_celeba(tmp_path / "celeba")
    fields = {"data.dir": str(tmp_path), "data.image_size": 16}
    fields["stress.cross_targets"] = ("smiling", "Male", "Bald")
    dataset = DatasetCache().load(load_config("celeba_bfr:scale=small", fields))
    assert dataset.fingerprint == load(tmp_path / "celeba").fingerprint
    for part, split in enumerate(dataset.splits().values()):
        found = [split.other_labels[name] for name in fields["stress.cross_targets"]]
        np.testing.assert_array_equal(found, signs[partitions == part].T[[3, 2, 0]] > 0)


def test_several_attributes_make_a_joint_code(tmp_path):
    signs, partitions = write_celeba(tmp_path / "celeba")
    fields = {"data.dir": str(tmp_path), "data.image_size": 16, "data.target": "Smiling"}
    fields |= {"data.attribute": "male, BALD", "stress.cross_targets": ("Blond_Hair", "Bald")}
    dataset = DatasetCache().load(load_config("celeba_bfr:scale=small", fields))
    assert list(dataset.factors) == ["Male", "Bald"]
    assert dataset.factors["Bald"] == ("not Bald", "Bald")
    assert dataset.attribute_names[1:3] == ("not Male & Bald", "Male & not Bald")
    assert dataset.task.startswith("Smiling against Male and Bald, 96 of")
    for part, split in enumerate(dataset.splits().values()):
        bald, _, male, smiling = signs[partitions == part].T > 0
        np.testing.assert_array_equal(split.labels, smiling)
        np.testing.assert_array_equal(split.attributes, np.int32(2 * male + bald), strict=True)


def test_one_attribute_has_no_factors_however_it_is_written(folder):
    plain, repeated = load(folder), load(folder, attribute="Male, male,")
    assert (repeated.factors, repeated.attribute_names) == ({}, ("not Male", "Male"))
    assert repeated.task == "Blond_Hair against Male, 96 of 202,599 images, 16 px"
    assert (repeated.fingerprint, repeated.contents) == (plain.fingerprint, plain.contents)


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [
        ("Male,blond_hair", "are both Blond_Hair"),
        ("Male,Balt", "Did you mean Bald"),
        (",", "It names 0"),
        ("a,b,c,d,e,f,g", "It names 7"),
    ],
)
def test_a_wrong_list_of_attributes_is_explained(folder, attribute, cause):
    with pytest.raises(UserError, match=cause):
        load(folder, attribute=attribute)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("direction", "not_smiling"),
    [("largest", [191, 10, 3636, 191]), ("natural", [5, 99, 99, 1890])],
)
def test_the_real_counts_with_two_biases(real_data, direction, not_smiling):
    fields = {"target": "Smiling", "attribute": "Male,Young", "correlation": 0.95, "image_size": 8}
    dataset = load(real_data("celeba") / "celeba", "bias=hmhp", bias_direction=direction, **fields)
    if "46,715 of" not in dataset.task:
        pytest.skip("the counts are those of the copy with 46,715 faces")
    assert dataset.train_counts.tolist() == [not_smiling, not_smiling[::-1]]
    assert (len(dataset.validation), len(dataset.test)) == (4535, 4640)


def test_kaggles_copy_gives_the_same_data(folder):
    expected = load(folder).fingerprint
    for name, header in ((ATTRIBUTES, ""), (PARTITIONS, "partition\n")):
        text = (folder / name).read_text().removeprefix("96\n")
        table = re.sub(" +", ",", f"image_id {header}{text}".replace(" \n", "\n"))
        (folder / name).with_suffix(".csv").write_text(table)
        (folder / name).unlink()
    (folder / "img_align_celeba").rename(folder / "inner")
    (folder / "img_align_celeba").mkdir()
    (folder / "inner").rename(folder / "img_align_celeba" / "img_align_celeba")
    assert load(folder).fingerprint == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"),
        lambda content: re.sub(b" +", b";", content),
        lambda content: re.sub(b" +", b"\t", content),
        lambda content: re.sub(rb"(\S+) *", rb'"\1",', content),
        lambda content: b"My faces, 2026\n\n" + content.replace(b"\n", b"\n,,\n"),
        lambda content: content.lower(),
        lambda content: b"\n".join(content.split(b"\n")[:2] + content.split(b"\n")[:1:-1]),
    ],
    ids=["windows", "semicolons", "tabs", "quotes", "title and blanks", "case", "row order"],
)
def test_tables_as_people_save_them_give_the_same_data(folder, change):
    expected = load(folder).fingerprint
    edit(folder / ATTRIBUTES, change)
    edit(folder / PARTITIONS, change)
    assert load(folder).fingerprint == expected


@pytest.mark.parametrize(
    "table",
    [
        ",image_id,Male,partition\n0,a.jpg,-1,2\n1,b.jpg,1,0\n",
        "partition,Male,image_id\n2,-1,a.jpg\n0,1,b.jpg\n",
    ],
    ids=["with pandas' index", "in another order"],
)
def test_columns_are_found_by_name(tmp_path, table):
    (tmp_path / "both.csv").write_text(table)
    found = read_annotations(tmp_path / "both.csv", tmp_path / "both.csv", ["Male"])
    assert (found.columns["Male"].tolist(), found.partitions.tolist()) == ([0, 1], [2, 0])


def without_last_line(content):
    return content[: content.rindex(b"\n", 0, -1)]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (ATTRIBUTES, without_last_line, "announces 96 images but lists 95"),
        (ATTRIBUTES, lambda content: content[:-4], "line 98"),
        (ATTRIBUTES, lambda content: b"", "empty"),
        (ATTRIBUTES, lambda content: content.replace(b"-1", b"no"), "'no'"),
        (ATTRIBUTES, lambda content: content.replace(b"000002", b"000001"), "listed twice"),
        (
            ATTRIBUTES,
            lambda content: content.replace(b"Bald ", b""),
            "line 3 has 5 cell",
        ),
        (PARTITIONS, without_last_line, "000096.jpg"),
        (PARTITIONS, lambda content: content.replace(b" 2", b" 3"), "'3'"),
        (FIRST_IMAGE, lambda content: content[:-60], "unreadable"),
        (FIRST_IMAGE, lambda content: b"<html>", "unreadable"),
    ],
)
@pytest.mark.parametrize("memory_limit", [0, 100], ids=["streamed", "in memory"])
def test_a_damaged_file_is_named(folder, refusal, name, change, cause, memory_limit):
    edit(folder / name, change)
    message = refusal(
        "--config=celeba_bfr:scale=small",
        f"--config.data.dir={folder.parent}",
        f"--config.data.memory_limit_mb={memory_limit}",
    )
    assert name in message
    assert cause in message


def test_other_mistakes_are_named(folder, refusal):
    flags = ["--config=celeba_bfr:scale=small", f"--config.data.dir={folder.parent}"]
    assert "Did you mean Blond_Hair" in refusal(*flags, "--config.data.target=blonde_hair")
    assert "both" in refusal(*flags, "--config.data.target=male")
    assert "patch_size=7" in refusal(*flags, "--config.method=lff+did", "--config.did.patch_size=7")
    edit(folder / ATTRIBUTES, lambda content: content.replace(b"-1", b" 1"))
    assert "Every training example has the class" in refusal(*flags)
    (folder / FIRST_IMAGE).unlink()
    assert "000001.jpg is missing" in refusal(*flags)


def test_streamed_images_equal_those_in_memory(folder):
    streamed, in_memory = load(folder, memory_limit_mb=0), load(folder)
    assert streamed.train.streamed
    assert not in_memory.train.streamed
    assert streamed.fingerprint == in_memory.fingerprint
    np.testing.assert_array_equal(train_pixels(streamed), train_pixels(in_memory))


def test_images_are_decoded_once_until_a_file_or_the_size_changes(folder, monkeypatch):
    first = train_pixels(load(folder))
    with monkeypatch.context() as patch:
        patch.delattr("PIL.Image.open")
        patch.delattr("rdbench_jax.data.images.checks._digest")
        np.testing.assert_array_equal(train_pixels(load(folder)), first)
    assert train_pixels(load(folder, image_size=8)).shape[1] == 8
    Image.new("RGB", (16, 20), "lime").save(folder / FIRST_IMAGE)
    assert train_pixels(load(folder))[0, ..., 1].min() > 250


def test_a_cache_entry_that_was_cut_short_is_made_again(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("RDBENCH_CACHE_DIR", str(tmp_path / "cache"))
    first = train_pixels(load(folder))
    (entry,) = (tmp_path / "cache").rglob("*px/*.npy")
    edit(entry, lambda content: content[:999])
    np.testing.assert_array_equal(train_pixels(load(folder)), first)


def test_the_official_tables_give_the_published_group_counts(real_data):
    folder = real_data("celeba-labels") / "celeba-labels"
    table = read_annotations(folder / ATTRIBUTES, folder / PARTITIONS, ["Blond_Hair", "Male"])
    groups = 2 * table.columns["Blond_Hair"] + table.columns["Male"]
    counts = [np.bincount(groups[table.partitions == part]).tolist() for part in (0, 2)]
    assert counts == [[71629, 66874, 22880, 1387], [9767, 7535, 2480, 180]]
