"""ONNX Runtime gives the probabilities of every kind of model, at any batch size."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax
from tokenizers import Tokenizer

from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.trained import load_model
from tests.fake_models import state_pooling, write_tiny_bert

QUICK = {"train.steps": 4, "train.batch_size": 8, "stress.enabled": False, "monitor.layers": ""}
LABELS, VALUES = np.arange(60) % 3, np.arange(60) % 2
slow = pytest.mark.slow


def exported(folder, options, path, **fields):
    fields = {name.replace("__", "."): value for name, value in fields.items()}
    config = load_config(f"custom:{options}", QUICK | fields | {"data.path": str(path)})
    run_experiment(config, folder / "run")
    model = load_model(folder / "run")
    model.export(folder / "out", "onnx")
    session = onnxruntime.InferenceSession(folder / "out/model.onnx")
    return model, lambda **inputs: softmax(session.run(["logits"], inputs)[0], axis=1)


def assert_same(theirs, ours):
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    assert np.ptp(ours, axis=0).max() > 1e-3


@pytest.mark.parametrize(
    "options", ["method=erm+erase", pytest.param("method=disent,model=mlp", marks=slow)]
)
def test_a_model_of_features(tmp_path, options):
    features = np.random.default_rng(0).normal(5, 2, (60, 16)).astype(np.float32)
    np.savez(tmp_path / "f.npz", features=features, labels=LABELS, attributes=VALUES)
    model, run = exported(tmp_path, options, tmp_path / "f.npz")
    assert_same(run(features=features), model.probabilities(features))

    model.export(tmp_path / "out", "onnx")
    with pytest.raises(UserError, match="is no earlier export"):
        model.export(tmp_path / "run", "onnx")
    with pytest.raises(UserError, match="none for transformers"):
        model.export(tmp_path / "other", "transformers")


@slow
@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ("scale=frozen,model=resnet18,method=group_dro+bfr", {}),
        ("scale=frozen,method=erm+erase", {"data__image_size": 28}),
        ("scale=small,model=cnn,method=erm", {"backbone__bottleneck": 2}),
    ],
)
def test_a_model_of_photographs(tmp_path, options, fields):
    side = fields.setdefault("data__image_size", 32)
    pixels = np.random.default_rng(0).integers(0, 256, (60, 4, 4, 3), np.uint8)
    pixels = pixels.repeat(side // 4, axis=1).repeat(side // 4, axis=2)
    for number, (image, label, value) in enumerate(zip(pixels, LABELS, VALUES, strict=True)):
        (folder := tmp_path / f"photos/{label}/{value}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    model, run = exported(tmp_path, options, tmp_path / "photos", **fields)
    normal = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    for size in (3, 7):
        found = run(pixel_values=np.float32(normal[:size]).transpose(0, 3, 1, 2))
        assert_same(found, model.probabilities(pixels[:size]))


@slow
@pytest.mark.parametrize(("family", "pooling"), [("bert", "mean"), ("distilbert", "max")])
def test_a_model_of_texts_at_any_length(tmp_path, family, pooling):
    rng, words = np.random.default_rng(0), list("abcdefgh")
    texts = [" ".join(rng.choice(words, 4 + row % 7)) for row in range(60)]
    pd.DataFrame({"text": texts, "y": LABELS}).to_csv(tmp_path / "t.csv", index=False)
    state_pooling(
        weights := write_tiny_bert(tmp_path / "bert", words, family=family), pooling_mode=pooling
    )
    model, run = exported(tmp_path, "scale=frozen", tmp_path / "t.csv", backbone__weights=weights)
    tokenizer = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    tokenizer.enable_padding()
    for some in (texts[:2], texts[:7]):
        rows = tokenizer.encode_batch(some)
        ids, mask = np.array([(row.ids, row.attention_mask) for row in rows]).swapaxes(0, 1)
        assert_same(run(input_ids=ids, attention_mask=mask), model.probabilities(some))
