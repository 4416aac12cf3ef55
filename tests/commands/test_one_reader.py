"""A layout, a split's spelling or a copy means the same to training, the audits and `predict`."""

import io
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from rdbench_jax import audit, predict
from rdbench_jax.auditing.features.audit import audit_features
from rdbench_jax.auditing.table import audit_table
from rdbench_jax.configuration import load_config
from rdbench_jax.data.examples import read_examples
from rdbench_jax.data.splitting import TEST, TRAIN, VALIDATION
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.stress import stress_test
from rdbench_jax.tables import delimited, read_table
from rdbench_jax.trained import load_model
from tests.data.loading import load, notes

SMALL = "custom:scale=small"
QUICK = {"train.steps": 20, "train.batch_size": 32, "stress.enabled": False, "monitor.layers": ""}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def place(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return name


def picture(seed):
    cells = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize((160, 120))


def fill(*folders, count=4):
    for number, folder in enumerate(folders * count):
        picture(number).save(place(f"photos/{folder}/{number}.png"))
    return Path("photos")


def test_retagged_resized_and_reencoded_photographs_are_copies_and_marked_ones_are_not():
    for seed in range(30):
        stem, buffer = place(f"photos/{'ab'[seed % 2]}/{seed:02}"), io.BytesIO()
        picture(seed).save(buffer, "JPEG")
        content = buffer.getvalue()
        Path(f"{stem}-1.jpg").write_bytes(content)
        Path(f"{stem}-2.jpg").write_bytes(content[:2] + b"\xff\xfe\x00\x04hi" + content[2:])
        picture(seed).resize((96, 96)).save(f"{stem}-3.jpg", quality=70)
        marked = picture(seed)
        ImageDraw.Draw(marked).rectangle((20, 20, 60, 60), "black")
        ImageDraw.Draw(marked).rectangle((40, 20, 60, 60), "white")
        marked.save(f"{stem}-4.png")
    examples = read_examples(Path("photos"), {})
    keys, parts = examples.copies.reshape(30, 4), examples.split().reshape(30, 4)
    assert (keys[:, :3] == keys[:, :1]).all()
    assert len(np.unique(keys)) == 60
    assert (parts[:, :3] == parts[:, :1]).all()
    assert len(np.unique(read_examples(Path("photos"), {"near_copies": False}).copies)) == 120


def test_many_views_of_one_scene_are_no_copies():
    for number in range(60):
        scene = picture(0)
        scene.putpixel((number, 5), (0, 0, 0))
        scene.save(place(f"photos/{'ab'[number % 2]}/{number}.png"))
    assert len(np.unique(read_examples(Path("photos"), {}).copies)) == 60


def test_held_out_copies_of_training_photographs_are_left_out_and_counted():
    root = fill(*(f"{split}/{name}" for split in ("train", "val", "test") for name in "ab"))
    Image.open(root / "train/a/0.png").save(root / "test/a/copy.jpg")
    shutil.copy(root / "test/b/5.png", root / "val/b/copy.png")
    dataset = load(SMALL, path=root, image_size=8)
    assert [len(split) for split in dataset.splits().values()] == [8, 8, 8]
    assert "Left out 1 of 9 test examples" in notes(dataset)
    assert "Left out 1 of 9 validation examples" in notes(dataset)
    assert len(load(SMALL, path=root, image_size=8, score_copies=True).test) == 9


@pytest.mark.parametrize(
    ("train", "test"),
    [("training_set", "test_set"), ("seg_train/seg_train", "seg_test"), ("Train2017", "TestData")],
)
def test_splits_folders_are_no_classes(train, test):
    root = fill(*(f"{split}/{name}" for split in (train, test) for name in ("warm", "cool")))
    examples = read_examples(root, {})
    assert examples.labels.class_names == ("cool", "warm")
    assert examples.given.tolist() == [TEST * name.startswith(test) for name in examples.inputs]


def test_a_class_may_have_a_splits_word_in_its_name():
    examples = read_examples(fill("train_station/day", "harbour/night"), {})
    assert (examples.labels.class_names, examples.given) == (("harbour", "train_station"), None)


def test_a_split_without_classes_is_refused_by_its_layout(capsys, refusal):
    root = fill("train/warm/images", "train/cool/images", "val/images")
    assert audit.main([f"--images={root}"]) == 1
    for message in (
        capsys.readouterr().err,
        refusal("--config=custom", "--config.data.path=photos"),
    ):
        assert "val/images/11.png is in no class's folder" in message
        assert "[SPLIT/]CLASS/" in message


def write_stripes(folder, dtype, white):
    for number in range(20):
        wave = 0.5 + 0.4 * np.sin(np.arange(16) * (0.3 + number / 20) + number)
        # The first is so dark that, alone, it would pass for an image of fewer bits.
        grey = np.tile(wave, (16, 1)) * (1 if number else 0.2)
        levels = (grey.T if number % 2 else grey) * white
        levels = levels if dtype == np.float32 else levels.round()
        Image.fromarray(levels.astype(dtype)).save(place(f"{folder}/{number % 2}/{number:02}.tif"))
    return folder


@pytest.fixture(scope="module")
def on_bytes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bytes")
    fields = QUICK | {"data.path": write_stripes(f"{folder}/bytes", np.uint8, 255)}
    config = load_config(f"{SMALL},model=mlp", fields | {"data.image_size": 8})
    run_experiment(config, folder / "run")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "white"),
    [
        (np.float32, 1),
        (np.float32, 255),
        *((np.uint16, 2**bits - 1) for bits in (10, 12, 16)),
        (np.int32, 2**12 - 1),
        (np.int32, 2**31 - 1),
    ],
)
def test_images_of_any_depth_train_and_predict_as_bytes_do(on_bytes, dtype, white):
    paths = (on_bytes / "bytes", write_stripes("deep", dtype, white))
    plain, deep = (load(SMALL, path=path, image_size=8) for path in paths)
    for dataset in (deep, load(SMALL, path="deep", image_size=8, memory_limit_mb=0)):
        pixels = dataset.train.read(np.arange(len(dataset.train)))["image"]
        np.testing.assert_allclose(np.int32(pixels), plain.train.inputs["image"], atol=1)
    dark = (
        data.encode([f"{path}/0/00.tif"])["image"]
        for data, path in zip((plain, deep), paths, strict=True)
    )
    np.testing.assert_allclose(*(np.int32(rows[np.arange(1)]) for rows in dark), atol=1)
    assert predict.main([f"--model={on_bytes}/run", "--inputs=deep", "--out=out.csv"]) == 0
    expected = load_model(on_bytes / "run").probabilities(on_bytes / "bytes")
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 2:], expected, atol=0.02)


@pytest.mark.parametrize(
    ("dtype", "white", "message"),
    [
        (np.float32, 4, "floats must run"),
        (np.float32, -1, "floats must run"),
        (np.int32, -900, "black"),
    ],
)
def test_an_ambiguous_range_is_refused(on_bytes, dtype, white, message):
    with pytest.raises(UserError, match=message):
        load(SMALL, path=write_stripes("deep", dtype, white))
    with pytest.raises(UserError, match=message):
        load_model(on_bytes / "run").predict("deep")


def test_one_bright_image_does_not_turn_the_others_black():
    write_stripes("deep", np.uint16, 1023)
    Image.fromarray(np.full((16, 16), 65535, np.uint16)).save("deep/0/hot.tif")
    with pytest.raises(UserError, match="white isn't clear"):
        load(SMALL, path="deep")
    assert load(SMALL, path="deep", image_size=8, white=1023).train.inputs["image"].mean() > 100


def biased_table(splits=(0, 1, 2), column="split"):
    rng = np.random.default_rng(0)
    parts, y = np.repeat([TRAIN, VALIDATION, TEST], [300, 100, 100]), rng.integers(2, size=500)
    a = np.where(rng.random(500) < np.where(parts, 0.5, 0.95), y, 1 - y)
    cells = {"x": (y + rng.normal(size=500)).round(4), "a": np.array(["m", "f"])[a], "y": y}
    return pd.DataFrame({**cells, column: np.array(splits)[parts]})


def offered_command(report):
    return shlex.split(report.text.split("\n\n")[2])[3:]


@pytest.mark.parametrize(
    ("splits", "column", "told"),
    [
        ((0, 1, 2), "split", None),
        ((0.0, 1.0, 2.0), "Split", None),
        (("Training", "dev", "test_set"), "partition", None),
        ((0, 1, 2), "part", "part"),
    ],
)
def test_the_command_that_a_table_audit_offers_keeps_the_split(splits, column, told):
    biased_table(splits, column).to_csv("t.csv", index=False)
    config, *flags = offered_command(audit_table("t.csv", "y", split=told))
    fields = dict(flag.removeprefix("--config.data.").split("=") for flag in flags)
    dataset = load(config.removeprefix("--config="), **fields)
    assert [len(split) for split in dataset.splits().values()] == [300, 100, 100]
    assert dataset.column_names == ("x", "a=f", "a=m")
    if column.lower() == "split":
        assert audit_table("t.csv", "y", where={"split": "train"}).json["rows"] == 300


def test_a_table_audit_finds_bias_in_the_training_rows_and_errors_in_the_others():
    y, in_train = np.arange(800) % 2, np.arange(800) < 200
    s = np.where(in_train, y, np.arange(800) // 2 % 2)
    split = np.where(in_train, "Training", np.where(np.arange(800) < 400, "val", "test"))
    pd.DataFrame({"y": y, "s": s, "guess": s, "split": split}).to_parquet("t.parquet")
    of_data = audit_table("t.parquet", "y", "s").json
    assert (of_data["rows"], of_data["attributes"]["s"]["prevalence"]) == (200, 1)
    of_model = audit_table("t.parquet", "y", predictions="guess").json
    assert (of_model["failures"]["rows"], of_model["failures"]["errors"]) == (600, 300)
    assert of_model["ranking"] == ["s"]
    assert audit_table("t.parquet", "y", "s", split="").json["rows"] == 800


@pytest.mark.parametrize("of_training_rows", [True, False])
def test_training_is_offered_whichever_rows_have_predictions(of_training_rows):
    table = biased_table(column="prediction_split")
    guess = table["a"].map({"m": "0", "f": "1"})
    table["guess"] = guess.where(of_training_rows | (table["prediction_split"] != 0), "")
    table.to_csv("t.csv", index=False)
    report = audit_table("t.csv", "y", predictions="guess", split="prediction_split")
    assert report.json["failures"]["rows"] == 200
    assert "--config.data.split=prediction_split" in offered_command(report)


def test_a_split_that_training_cannot_read_is_not_replaced_by_a_drawn_one():
    biased_table(("train", "val", "holdout")).to_csv("t.csv", index=False)
    assert "rdbench_jax.main" not in audit_table("t.csv", "y").text


@pytest.mark.parametrize("sample", [100, 10**6])
def test_quotations_in_a_tsv_swallow_no_rows(monkeypatch, sample):
    monkeypatch.setattr(delimited, "_SAMPLE_CHARACTERS", sample)
    texts = [f"sentence {number}" for number in range(200)]
    texts[10], texts[60] = '"We left early.', 'We never came back."'
    Path("t.tsv").write_text("text\ty\n" + "".join(f"{text}\t0\n" for text in texts))
    assert read_table("t.tsv")["text"].tolist() == texts


@pytest.mark.slow
def test_predict_gives_a_row_for_each_row_and_its_output_is_no_suspect():
    biased_table().to_csv("t.csv", index=False)
    run_experiment(load_config(SMALL, QUICK | {"data.path": "t.csv"}), "run")
    new = pd.DataFrame({"x": [2, None, -2, 2], "a": ["f", None, "m", "f"]})
    Path("new.csv").write_text(new.to_csv(index=False) + "\n,\n,\n")
    new.to_excel("new.xlsx", index=False)
    for inputs in ("new.csv", "new.xlsx"):
        assert predict.main(["--model=run", f"--inputs={inputs}", "--out=out.csv"]) == 0
        found = pd.read_csv("out.csv").iloc[:, 1:]
        np.testing.assert_allclose(found, load_model("run").probabilities(new), atol=1e-5)

    assert predict.main(["--model=run", "--inputs=t.csv", "--out=out.csv", "--keep=a,y"]) == 0
    for predictions in ("prediction", None):
        assert audit_table("out.csv", "y", predictions=predictions).json["ranking"] == ["a"]


def test_an_empty_row_among_file_names_gets_an_empty_row(on_bytes):
    first, second = sorted((on_bytes / "bytes/0").iterdir())[:2]
    Path("t.csv").write_text(f"id,path\n1,{first}\n,\n3,{second}\n")
    assert predict.main([f"--model={on_bytes}/run", "--inputs=t.csv", "--out=out.csv"]) == 0
    assert pd.read_csv("out.csv")["prediction"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("attributes", [(), "text"])
def test_the_table_audit_says_that_it_cannot_judge_free_text(attributes):
    texts = [f"{('see you at dinner', 'claim your voucher')[n % 2]} on day {n}" for n in range(200)]
    table = pd.DataFrame({"text": texts, "label": ["ham", "spam"] * 100})
    with pytest.raises(UserError, match="can't judge free text"):
        audit_table(table, "label", attributes)
    report = audit_table(table.assign(day=np.arange(200) // 2 % 7), "label")
    assert "can't judge free text" in " ".join(report.text.split())


@pytest.mark.slow
def test_probes_are_undefined_for_values_that_training_lacks():
    rng = np.random.default_rng(0)
    y, site = rng.integers(2, size=400), rng.integers(4, size=400)
    features = np.c_[y + rng.normal(size=400), 5 * np.eye(4)[site] + rng.normal(0, 0.1, (400, 4))]
    splits = np.where(site < 2, "Training", "testing")
    np.savez("f.npz", features=features, labels=y, attributes=site, split=splits)
    report = audit_features(Path("f.npz"))
    probes = {key: value for key, value in report.json["stress"].items() if "probe" in key}
    assert set(probes.values()) == {None}
    assert "undefined: no test value occurs" in " ".join(report.text.split())
    json.dumps(report.json, allow_nan=False)

    # Half of these test examples have a site that training has, and ten are training examples.
    train, test = np.flatnonzero(site[:200] < 2), np.r_[np.flatnonzero(site < 2)[:10], 200:400]
    examples = ((features[rows], y[rows], site[rows]) for rows in (train, test))
    results = stress_test(*examples, predictions=np.where(test < 200, y[test], 1 - y[test]))
    assert results["stress"]["probe_accuracy"] == results["stress"]["probe_balanced_accuracy"] == 1
    assert results["test"]["accuracy"] == 0
