"""A finished run and its export classify new inputs when the training data is gone."""

import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

from rdbench_jax import export, predict
from rdbench_jax.configuration import load_config
from rdbench_jax.data import new_inputs
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.trained import load_model
from tests.fake_models import write_tiny_bert
from tests.release.commands import ARCHIVE

QUICK = {
    "train.steps": 20,
    "train.steps_per_dispatch": 20,
    "train.batch_size": 32,
    "optimizer.learning_rate": 0.03,
    "stress.enabled": False,
    "monitor.layers": "",
}
RNG = np.random.default_rng(0)
Y, A = RNG.integers(2, size=(2, 160))
CLASSES = np.array(["=cat", "dog, big"])
# The class, the attribute, noise in other units, and a constant.
X = np.c_[RNG.normal(4 * Y), RNG.normal(4 * A), RNG.normal(500, 100, (160, 3)), np.full(160, 7.0)]
SPLIT = np.arange(160) % 4 % 3


def train(folder, options, path, **fields):
    """Trains on `path` and deletes it. Returns the probabilities of the split that was scored."""
    fields = QUICK | {"data.path": str(path)} | {k.replace("__", "."): v for k, v in fields.items()}
    run_experiment(load_config(f"custom:{options}", fields), folder / "run")
    scored = load_model(folder / "run").probabilities("test")
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert export.main([f"--model={folder}/run", f"--out={folder}/whole.safetensors"]) == 0
    return scored


def train_on_features(folder, options, features=X, **fields):
    np.savez(folder / "f.npz", features=features, labels=CLASSES[Y], attributes=A, split=SPLIT)
    return train(folder, options, folder / "f.npz", **fields)


@pytest.fixture(scope="module")
def on_features(tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    fields = {"backbone__rank": 2, "backbone__penalty": 0.0, "erase__inverse_l2": 1.0}
    return folder, train_on_features(folder, "method=erm+erase", **fields)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """What version 0.1.0 wrote: runs on a table and on photographs, and their data."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def classify(tmp_path):
    def run(model, inputs, *flags):
        out = tmp_path / "out.csv"
        assert predict.main([f"--model={model}", f"--inputs={inputs}", f"--out={out}", *flags]) == 0
        return pd.read_csv(out, dtype={"prediction": str})

    return run


@pytest.fixture
def refused(tmp_path, capsys):
    def run(model, inputs, *flags, out=tmp_path / "refused.csv"):
        assert predict.main([f"--model={model}", f"--inputs={inputs}", f"--out={out}", *flags]) == 1
        assert not [*tmp_path.glob("refused.csv"), *tmp_path.glob(".draft*")]
        return capsys.readouterr().err.partition("Error: ")[2]

    return run


def assert_probabilities(table, expected):
    np.testing.assert_allclose(table.filter(like="probability_"), expected, atol=1e-4)


def assert_one_layer(folder, scored):
    out = folder / "linear.safetensors"
    assert export.main([f"--model={folder}/run", f"--out={out}", "--form=linear"]) == 0
    layer = load_file(out)
    assert {name: array.shape for name, array in layer.items()} == {"weight": (2, 6), "bias": (2,)}
    logits = X[SPLIT == 2] @ layer["weight"].T + layer["bias"]
    np.testing.assert_allclose(softmax(logits, axis=1), scored, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["run", "whole.safetensors"])
@pytest.mark.parametrize("order", "CF")
def test_features_get_a_row_each_in_order(
    on_features, model, order, classify, tmp_path, monkeypatch
):
    (folder, scored), names = on_features, [f"@{row}\n" for row in range(40)]
    monkeypatch.setattr(new_inputs, "_MOST_ROWS", 16)
    np.savez_compressed(tmp_path / "new.npz", features=X[SPLIT == 2].copy(order), names=names)
    table = classify(folder / model, tmp_path / "new.npz")
    assert list(table) == ["name", "prediction", "probability_=cat", "probability_dog, big"]
    assert table["name"].tolist() == [f"'@{row}\\n" for row in range(40)]
    assert table["prediction"].tolist() == [("'=cat", "dog, big")[k] for k in scored.argmax(1)]
    assert np.mean(scored.argmax(1) == Y[SPLIT == 2]) > 0.8
    assert_probabilities(table, scored)


@pytest.mark.slow
def test_a_head_on_features_is_one_layer_with_scaling_and_erasure_folded_in(on_features):
    assert_one_layer(*on_features)


def test_what_is_no_input_or_no_model_is_refused(on_features, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(new_inputs, "_MOST_ROWS", 16)
    model = on_features[0] / "whole.safetensors"
    np.save("x.npy", X)
    np.save("narrow.npy", X[:, :3])
    np.save("gap.npy", np.where(np.arange(160)[:, None] == 20, np.nan, X))
    np.savez("objects.npz", features=X.astype(object))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    for inputs, message in (
        ("narrow.npy", "features [N, 6]"),
        (
            "gap.npy",
            "inputs 17 to 32, counting from the first: The features are NaN or infinite in row 5.",
        ),
        ("objects.npz", "never loaded"),
        ("short.npy", "truncated"),
        (".", "It reads features"),
        ("absent.npz", "There is no absent.npz"),
    ):
        assert message in refused(model, inputs)

    whole = model.read_bytes()
    for content, message in (
        (pickle.dumps(X), "is no safetensors file"),
        (whole[:-4], "truncated"),
        (whole[:-2] + bytes([whole[-2] ^ 1]) + whole[-1:], "damaged"),
        (whole.replace(b"dog, big", b"dog, bog"), "edited"),
    ):
        Path("other.safetensors").write_bytes(content)
        assert message in refused("other.safetensors", "x.npy")
    save_file({"weight": X}, "other.safetensors")
    assert "no whole model" in refused("other.safetensors", "x.npy")
    Path("link.csv").symlink_to(model)
    assert "is an input" in refused(model, "x.npy", out="link.csv")
    with pytest.raises(UserError, match="has no splits"):
        load_model(model).predict("test")
    with pytest.raises(UserError, match="no counterpart in PyTorch"):
        load_model(model).export("torch.safetensors", "torch")


@pytest.mark.usefixtures("released")
def test_an_old_run_on_a_table_gets_an_export_that_needs_no_data(classify, refused):
    assert "Export its run again" in refused("expected/finished.safetensors", "x.csv")
    assert export.main(["--model=finished", "--out=new.safetensors"]) == 0
    frame = pd.read_csv("data/things.csv", dtype=str, keep_default_na=False).drop(columns="y")
    shutil.rmtree("data")
    frame.assign(id=range(len(frame))).iloc[:, ::-1].to_csv("new.csv", index=False, sep=";")
    table = classify("new.safetensors", "new.csv", "--keep=id")
    assert table["id"].tolist() == list(range(len(frame)))
    assert_probabilities(table, np.load("expected/finished.npy"))
    assert "is an input" in refused("new.safetensors", "new.csv", out="new.csv")
    with pytest.raises(UserError, match="trained on a features file"):
        load_model("new.safetensors").export("linear.safetensors", "linear")


@pytest.mark.usefixtures("released")
def test_an_old_export_of_photographs_opens_and_takes_them_in_every_form(classify, refused):
    load_model("photos").export("old.safetensors")
    with safe_open("old.safetensors", "np") as file:
        metadata = {key: file.metadata()[key] for key in ("config", "classes")}
    save_file(load_file("old.safetensors"), "old.safetensors", metadata)
    shutil.move("data/photos", "moved")
    files, expected = sorted(Path("moved").rglob("*.png")), np.load("expected/photos.npy")
    model, pixels = load_model("old.safetensors"), [np.asarray(Image.open(f)) for f in files]
    for inputs in ("moved", files, list(map(Image.fromarray, pixels)), np.stack(pixels)):
        np.testing.assert_allclose(model.probabilities(inputs), expected, atol=1e-4)
    with pytest.raises(UserError, match=r"\[N, height, width, channels\]"):
        model.predict(pixels[0].transpose(2, 0, 1))

    table = classify("old.safetensors", "moved")
    assert table["filename"].tolist() == [str(file.relative_to("moved")) for file in files]
    assert_probabilities(table, expected)
    pd.DataFrame({"file": table["filename"][::-1]}).to_csv("list.csv", index=False)
    flags = "old.safetensors", "list.csv", "--columns=file", "--images=moved"
    assert "--images=FOLDER" in refused(*flags[:3])
    Path("link.csv").symlink_to(files[5])
    assert "is an input" in refused(*flags, out="link.csv")
    files[0].write_bytes(b"junk")
    assert "--skip-damaged" in refused(*flags)
    expected[0] = np.nan
    assert_probabilities(classify(*flags, "--skip-damaged"), expected[::-1])


@pytest.mark.usefixtures("released")
def test_a_run_from_before_photographs_were_turned_still_reads_them_as_stored():
    exif, image = Image.Exif(), Image.open(next(Path("data/photos").rglob("*.png")))
    exif[0x0112] = 3
    image.save("tagged.png", exif=exif)
    tagged, stored, turned = load_model("photos").features(["tagged.png", image, image.rotate(180)])
    np.testing.assert_allclose(tagged, stored, atol=1e-6)
    assert not np.allclose(tagged, turned, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["group_dro+bfr", "dfr", "disent+erase"])
def test_every_kind_of_method_leaves_one_layer(tmp_path, method):
    assert_one_layer(tmp_path, train_on_features(tmp_path, f"method={method}"))


@pytest.mark.slow
def test_a_model_that_is_not_linear_is_told_how_to_be(tmp_path):
    train_on_features(tmp_path, "model=mlp")
    with pytest.raises(UserError, match="model=linear"):
        load_model(tmp_path / "run").export(tmp_path / "linear.safetensors", "linear")


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["small", "frozen"])
def test_an_export_holds_the_tokeniser_and_the_backbone(tmp_path, scale, classify, refused):
    words = np.random.default_rng(0).choice(["red", "blue", "one", "two"], (160, 4))
    texts = [f"={('bad', 'good')[y]} {' '.join(row)}" for y, row in zip(Y, words, strict=True)]
    frame = pd.DataFrame({"said": texts, "reply": words[:, 0], "y": Y, "split": SPLIT})
    frame.to_csv(tmp_path / "texts.csv", index=False)
    frame[SPLIT == 2][["reply", "said"]].to_parquet(tmp_path / "new.parquet")
    weights = write_tiny_bert(tmp_path / "bert", ["good", "bad", *words.flat])
    fields = {"data__text": "said,reply", "backbone__weights": weights, "backbone__frozen": 0}
    fields["data__score_copies"] = True  # So few words repeat some texts.
    scored = train(tmp_path, f"scale={scale}", tmp_path / "texts.csv", **fields)
    shutil.move(weights, tmp_path / "moved")

    new, flags = tmp_path / "new.parquet", []
    if scale == "frozen":
        assert "--weights" in refused(tmp_path / "run", new)
        assert not any(
            "encoder" in name for name in load_file(tmp_path / "run/selected.safetensors")
        )
        flags = [f"--weights={tmp_path / 'moved'}"]
    assert_probabilities(classify(tmp_path / "run", new, *flags), scored)
    shutil.rmtree(tmp_path / "moved")
    table = classify(tmp_path / "whole.safetensors", new)
    assert_probabilities(table, scored)
    assert table["said"].tolist() == [f"'{text}" for text in texts[2::4]]
