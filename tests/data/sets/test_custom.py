"""A user's own images, texts and tables."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rdbench_jax.configuration import load_config
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.evaluation.description import describe_data
from rdbench_jax.experiment import run_experiment
from rdbench_jax.trained import load_model
from tests.data.fakes._photos import write_photo
from tests.data.fakes._texts import spell, write_model
from tests.data.fakes.custom import table
from tests.data.loading import assert_same_examples, load, notes

SMALL = "custom:scale=small"


@pytest.fixture
def save(tmp_path):
    def write(frame, name="table.csv", **options):
        frame.to_csv(tmp_path / name, **{"index": False, **options})
        return tmp_path / name

    return write


def write_photos(root, folders, count=10):
    names = [f"{folder}/{number}.png" for folder in folders for number in range(count)]
    for seed, name in enumerate(names):
        write_photo(root / name, seed)
    return names


def texts():
    return table()[["split", "y", "a"]].assign(text=[f'{spell(n)},\n"NA"' for n in range(200)])


def sizes(dataset):
    return [len(split) for split in dataset.splits().values()]


def test_the_model_and_the_transform_follow_the_data(save, tmp_path):
    def choice(path, **flags):
        config = load_config("custom", {"data.path": str(path), **flags})
        return config.model, config.did.transform

    images, text = ("resnet50", "patch_shuffle"), ("distilbert", "word_shuffle")
    assert choice(tmp_path, method="erm") == images
    assert choice(save(table())) == ("mlp", "column_shuffle")
    assert choice(save(table()), **{"data.text": "coat"}) == text
    assert choice(save(texts())) == text
    both = save(texts().assign(Filename="a.png"))
    assert choice(both, **{"data.text": ""}) == images
    assert choice(both, **{"data.filename": ""}) == text
    with pytest.raises(UserError, match="file names in 'Filename' and text in 'text'"):
        choice(both)


def test_a_wrong_model_gets_the_right_flag(save, refusal):
    message = refusal(f"--config={SMALL},model=mlp", f"--config.data.path={save(texts())}")
    assert "--config.model to bert or distilbert" in message
    message = refusal(f"--config={SMALL},model=cnn", f"--config.data.path={save(table())}")
    assert "mlp" in message


def test_class_folders_get_a_stratified_split_of_their_own_seed(tmp_path):
    write_photos(tmp_path, ["train", "tram"], count=20)
    dataset = load(SMALL, path=tmp_path, image_size=8)
    assert (dataset.class_names, dataset.has_attributes) == (("train", "tram"), False)
    assert np.bincount(dataset.test.labels).tolist() == [3, 3]
    assert "drew 6 for validation and 6 for test" in notes(dataset)
    assert_same_examples(load(SMALL, {"seed": 1}, path=tmp_path, image_size=8), dataset)
    other = load(SMALL, path=tmp_path, image_size=8, split_seed=1)
    assert (other.test.inputs["image"] != dataset.test.inputs["image"]).any()


def test_folders_and_a_table_of_their_files_give_the_same_examples(tmp_path, save):
    root = tmp_path / "photos"
    folders = [f"{s}/{y}/{a}" for s in ("Test", "train") for y in ("cat", "dog") for a in "xz"]
    names = write_photos(root, folders)
    (root / "train/cat/.DS_Store").write_bytes(b"junk")
    dataset = load(SMALL, path=root, image_size=8)
    assert (sizes(dataset), dataset.attribute_names) == ([34, 6, 40], ("x", "z"))
    encoded = dataset.encode([root / "Test/dog/x/0.png"])["image"][np.array([0])]
    np.testing.assert_equal(encoded[0], dataset.test.inputs["image"][20])
    assert (dataset.test.labels[20], dataset.test.attributes[20]) == (1, 0)

    rows = [[name, *name.split("/")[:3]] for name in names]
    path = save(pd.DataFrame(rows, columns=["filename", "split", "y", "a"]))
    assert_same_examples(load(SMALL, path=path, images="photos", image_size=8), dataset)
    with pytest.raises(UserError, match=r"--config\.data\.images"):
        load(SMALL, path=path)
    assert not load(SMALL, path=root, image_size=8, attribute="").has_attributes


def test_a_table_of_guessed_groups_needs_no_flag_and_says_what_it_is(tmp_path, save, monkeypatch):
    names = write_photos(tmp_path / "photos", ["cat", "dog"])
    frame = pd.DataFrame({"filename": [f"photos/{name}" for name in names]})
    frame = frame.assign(label=[name[:3] for name in names], guessed_attribute=["dark", "not"] * 10)
    save(frame, "groups.csv")
    monkeypatch.chdir(tmp_path / "photos")
    dataset = load(SMALL, path="../groups.csv", image_size=8)
    assert (dataset.class_names, dataset.attribute_names) == (("cat", "dog"), ("dark", "not"))
    assert "guessed by a model" in notes(dataset)
    assert describe_data(dataset)["guessed_groups"]

    usual = load(SMALL, path=save(frame.assign(y=[0, 1] * 10, a=frame.label)), image_size=8)
    assert (usual.class_names, usual.attribute_names) == (("0", "1"), ("cat", "dog"))
    assert not describe_data(usual)["guessed_groups"]
    assert not load(SMALL, path="../groups.csv", image_size=8, attribute="").guessed_groups


@pytest.mark.parametrize("memory_limit_mb", [0, 100])
def test_turning_a_photograph_makes_other_data_and_turning_none_does_not(tmp_path, memory_limit_mb):
    def both():
        fields = {"path": tmp_path, "image_size": 8, "memory_limit_mb": memory_limit_mb}
        return [load(SMALL, upright=upright, **fields) for upright in (False, True)]

    write_photos(tmp_path, [f"{s}/{y}" for s in ("train", "val", "test") for y in "ab"], count=1)
    assert len({dataset.contents for dataset in both()}) == 1
    pixels, exif = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "test/a/0.png", exif=exif)
    as_stored, upright = both()
    assert as_stored.contents != upright.contents
    for dataset, expected in ((as_stored, pixels), (upright, np.rot90(pixels, -1))):
        for inputs in (dataset.test.inputs, dataset.encode([tmp_path / "test/a/0.png"])):
            np.testing.assert_array_equal(inputs["image"][np.array([0])][0], expected)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([], "no images"),
        (["."], "in no class's folder"),
        (["cat"], "Every training example has the class 'cat'"),
        (["train", "test"], "no folder train with a folder for each class"),
        (["train/cat", "train/dog", "extra/cat"], "extra holds images"),
        (["train/cat", "train/dog", "test/dogs"], "'dogs' has no training example"),
    ],
)
def test_a_folder_of_another_form_is_refused(tmp_path, folders, message):
    write_photos(tmp_path, folders)
    with pytest.raises(UserError, match=message):
        load(SMALL, path=tmp_path, image_size=8)


def test_texts_and_pairs_reach_the_model_as_written(save, tmp_path):
    frame, model = texts().assign(reply="null"), write_model(tmp_path)
    test = frame[frame["split"] == 2]
    single = load(SMALL, model, path=save(frame))
    np.testing.assert_equal(single.encode(test["text"]), single.test.inputs)
    pairs = load(SMALL, model, path=save(frame), text="text,reply")
    np.testing.assert_equal(pairs.encode(test[["text", "reply"]]), pairs.test.inputs)
    np.testing.assert_equal(pairs.encode(test[["reply", "text"]]), pairs.test.inputs)
    assert pairs.test.inputs["text"][..., 1].any()


def test_repeated_texts_stay_in_one_split_or_are_not_scored(save, tmp_path):
    spellings = [str.lower, str.upper, " {} ".format, str.lower]
    frame = texts().assign(text=[spellings[n // 50](spell(n % 50)) for n in range(200)])
    model = write_model(tmp_path)
    drawn = load(SMALL, model, path=save(frame), split="")
    seen = [{row.tobytes() for row in split.inputs["text"]} for split in drawn.splits().values()]
    assert sum(map(len, seen)) == 50
    assert "flatters" not in notes(drawn)
    assert set(np.bincount(drawn.test.sources)) == {4}
    with pytest.raises(UserError, match="Every test example is a copy"):
        load(SMALL, model, path=save(frame))


def test_labels_splits_and_identifiers_are_no_inputs(save):
    frame = table().assign(number=np.arange(200) + 500, name=[f"pet {n}" for n in range(200)])
    dataset = load(SMALL, path=save(frame, index=True))
    assert dataset.column_names == ("a=0", "a=1", "size", "coat=long", "coat=NA", "coat=short")
    assert dataset.suspect_columns.tolist() == [True, True, False, False, False, False]
    assert "Left out 'Unnamed: 0', 'id', 'number', 'name'" in notes(dataset)
    np.testing.assert_equal(dataset.encode(frame[frame["split"] == 2]), dataset.test.inputs)


def test_a_table_as_a_spreadsheet_saves_it(save):
    clean = load(SMALL, path=save(table()))
    path = save(table().rename(columns=str.upper), sep=";", decimal=",", lineterminator="\r\n")
    path.write_bytes(b"\xef\xbb\xbfPets;;;;;\r\n\r\n" + path.read_bytes() + b";;;;;\r\n")
    saved = load(SMALL, path=path)
    assert_same_examples(saved, clean)
    assert saved.contents == clean.contents


def test_missing_labels_are_counted(save, caplog):
    frame = table().astype(str)
    frame.loc[:2, "y"], frame.loc[3:7, "a"] = "", ""
    dataset = load(SMALL, path=save(frame))
    assert sizes(dataset) == [117, 40, 40]
    assert dataset.attribute_names[2] == "(missing)"
    assert dataset.train_counts[:, 2].sum() == 5
    assert "Left out 3 row(s) whose 'y' is empty" in notes(dataset)
    assert "left out" not in caplog.text.lower()


def test_the_readers_warnings_are_notes_that_outlast_subsampling(save, caplog):
    frame = table()
    frame.loc[::8, "y"] = "cat."
    dataset = load(f"{SMALL},bias=unbiased", path=save(frame.assign(a=np.arange(200) // 8 % 2)))
    assert "count as different ones: 'cat' and 'cat.'" in notes(dataset)
    assert "cat." not in caplog.text


def test_a_constant_attribute_gets_a_note(save):
    dataset = load(SMALL, path=save(table().assign(a="x")))
    assert not dataset.has_attributes
    assert "Every example has the attribute value 'x'" in notes(dataset)
    path = save(table().assign(a=np.where(table()["split"] == 0, "x", "z")))
    dataset = load(SMALL, path=path)
    assert dataset.counts(dataset.test)[:, 1].sum() == 40
    assert "Every training example has the attribute value 'x'" in notes(dataset)
    with pytest.raises(UserError, match="same attribute value"):
        load(f"{SMALL},bias=hmhp", path=path)


def test_a_column_of_image_files_is_noticed_under_any_name(save, tmp_path):
    frame = table(20)[["y", "a", "size"]].assign(path=write_photos(tmp_path, ["p"], 20))
    assert load(SMALL, path=save(frame), image_size=8).modality == "image"
    assert "image" not in notes(load(SMALL, path=save(frame), ignore="path"))
    assert load(SMALL, path=save(frame), filename="").modality == "table"
    assert load(SMALL, path=save(frame.assign(path="https://a.example/p.png"))).modality == "table"
    assert load(SMALL, path=save(frame), filename="filename").modality == "table"
    with pytest.raises(UserError, match=r"'path', 'mask' could each.*--config\.data\.filename"):
        load(SMALL, path=save(frame.assign(mask="m.png")))


@pytest.mark.parametrize(
    "change", [{"size": lambda frame: frame["size"] * 4}, {"y": lambda frame: frame["y"] + "s"}]
)
def test_contents_know_the_units_and_names_that_the_fingerprint_misses(save, change):
    one, other = (load(SMALL, path=save(frame)) for frame in (table(), table().assign(**change)))
    assert one.fingerprint == other.fingerprint
    assert one.contents != other.contents


def test_a_path_that_is_gone_is_missing_data_and_a_broken_table_is_not(tmp_path):
    with pytest.raises(MissingData):
        load_config(SMALL, {"data.path": str(tmp_path / "t.csv")})
    (tmp_path / "t.csv").write_text("<html>")
    with pytest.raises(UserError, match="no rows") as error:
        load_config(SMALL, {"data.path": str(tmp_path / "t.csv")})
    assert not isinstance(error.value, MissingData)


def test_a_target_may_have_a_usual_name(save):
    dataset = load(SMALL, path=save(table()), target="a")
    assert (dataset.class_names, dataset.has_attributes) == (("0", "1"), False)


@pytest.mark.parametrize(
    ("method", "fields", "message"),
    [
        ("erm", {"path": ""}, r"--config\.data\.path"),
        ("erm", {"path": "absent.csv"}, "There is no absent.csv"),
        ("erm", {"target": "label"}, r"Unknown column 'label'.*--config\.data\.target"),
        ("erm", {"split": "fold"}, r"data\.split: Unknown column 'fold'"),
        ("erm", {"target": "size"}, "200 values in 200 rows"),
        ("erm", {"ignore": "size,coat"}, "no column to learn from"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(save, method, fields, message):
    with pytest.raises(UserError, match=message):
        load(f"{SMALL},method={method}", **{"path": save(table()), **fields})


@pytest.mark.slow
def test_a_run_loads_from_another_folder_and_predicts_new_rows(save, tmp_path, monkeypatch):
    save(table())
    monkeypatch.chdir(tmp_path)
    fields = {"train.steps": 100, "stress.enabled": False, "monitor.layers": ""}
    run_experiment(load_config(SMALL, {"data.path": "table.csv", **fields}), tmp_path / "run")
    monkeypatch.chdir(tmp_path.parent)
    monkeypatch.setenv("RDBENCH_DATA_DIR", str(tmp_path / "benchmarks"))
    new = pd.DataFrame({"size": [3.2, -0.1], "coat": ["long", "curly"], "a": [0, 1]})
    assert load_model(tmp_path / "run").predict(new).tolist() == ["dog", "cat"]


@pytest.mark.parametrize(
    ("side", "options", "expected"),
    [(40, "", ("vit", 112)), (500, "", ("vit", 224)), (150, ",model=resnet18", ("resnet18", 160))],
)
def test_the_frozen_size_follows_the_photographs(tmp_path, side, options, expected):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (2 * side, side)).save(tmp_path / name / "photo.jpg")
    config = load_config(f"custom:scale=frozen{options}", {"data.path": str(tmp_path)})
    assert (config.model, config.data.image_size) == expected
