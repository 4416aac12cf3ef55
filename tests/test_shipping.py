"""From a classifier of transformers to a repaired one that runs without JAX."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rdbench_jax import audit, evaluate, export, main
from rdbench_jax.trained import load_model
from tests.fake_models import write_tiny_bert
from tests.models.test_parity import original
from tests.test_torch_exports import VIT

pytestmark = pytest.mark.slow

IMAGES, TEXTS = "image-classification", "text-classification"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def assert_agrees(model, task, folder, onnx_folder, inputs):
    request = json.dumps([task, str(folder), str(onnx_folder), inputs])
    script = Path(__file__).with_name("without_jax.py")
    done = subprocess.run([sys.executable, script, request], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    ours = load_model(model).probabilities(inputs)
    assert np.ptp(ours, axis=0).max() > 0.01
    for name, theirs in json.loads(done.stdout.splitlines()[-1]).items():
        print(f"{name}: largest difference {np.abs(ours - theirs).max():.1e}")
        np.testing.assert_allclose(theirs, ours, atol=1e-3)


def repair(folder, model, table, task, inputs, *flags):
    """Trains, exports both forms and checks them. Returns the run's results."""
    fields = [f"--config.data.path={table}", f"--config.backbone.weights={model}", *flags]
    assert main.main(["--config=custom:scale=frozen", *fields, f"--workdir={folder}/run"]) == 0
    for form in ("transformers", "onnx"):
        assert (
            export.main([f"--model={folder}/run", f"--form={form}", f"--out={folder}/{form}"]) == 0
        )
    assert_agrees(folder / "run", task, folder / "transformers", folder / "onnx", inputs)
    return json.loads((folder / "run/results.json").read_text())


def gain(folder, model, table):
    flags = [f"--model={folder}/transformers", f"--baseline={model}", f"--json={folder}/gain.json"]
    assert evaluate.main([f"--inputs={table}", *flags]) == 0
    return json.loads((folder / "gain.json").read_text())["difference"]["worst_group_accuracy"]


def biased_pets(root):
    """2,400 photographs. The coat gives the animal away in 97% of those that were tuned on."""
    rows = []
    for coat in ("bright", "dark"):
        names = [Path(line).name for line in (root / f"list_{coat}.txt").read_text().split()]
        for animal in ("cat", "dog"):
            own = iter(sorted(name for name in names if name.startswith(animal)))
            is_usual = (animal == "dog") == (coat == "bright")
            sizes = {"tuned": (12, 388), "train": (60, 340), "val": (50, 50), "test": (150, 150)}
            for split, counts in sizes.items():
                files = (root / "train" / next(own) for _ in range(counts[is_usual]))
                rows += [(str(file), animal, coat, split) for file in files]
    return pd.DataFrame(rows, columns=["filename", "y", "a", "split"])


def tune_resnet(folder, pets):
    torch, transformers = original("torch"), original("transformers")
    torch.manual_seed(0)
    names = {"id2label": {0: "Dog", 1: "Cat"}, "label2id": {"Dog": 0, "Cat": 1}}
    network = transformers.ResNetForImageClassification.from_pretrained(
        "microsoft/resnet-50", ignore_mismatched_sizes=True, **names
    ).eval()
    processor = transformers.pipeline(IMAGES, "microsoft/resnet-50").image_processor
    processor.size = {"shortest_edge": 64}
    pixels = processor([*map(Image.open, pets["filename"])], return_tensors="pt").pixel_values
    labels = torch.tensor((pets["y"] == "cat").to_numpy()).long()
    *early, last = network.resnet.encoder.stages
    for part in (network.resnet.embedder, *early, *last.layers[:-1]):
        part.requires_grad_(False)
    optimizer = torch.optim.Adam(network.parameters(), 3e-4)
    for rows in torch.randperm(len(labels)).split(32):
        optimizer.zero_grad()
        network(pixels[rows], labels=labels[rows]).loss.backward()
        optimizer.step()
    for part in (network, processor):
        part.save_pretrained(folder)


def test_a_resnet_that_was_tuned_on_biased_pets(tmp_path, real_data, capsys):
    pets = biased_pets(real_data("dogs_and_cats") / "dogs_and_cats")
    tune_resnet(model := tmp_path / "theirs", pets[pets["split"] == "tuned"])
    pets[pets["split"] != "tuned"].to_csv(table := tmp_path / "pets.csv", index=False)
    some = pets["filename"][::300].tolist()
    assert_agrees(model, IMAGES, model, "", some)

    (tmp_path / "words.txt").write_text("black\nwhite\ngrass\nsofa\nblurry\ncage\n")
    flags = [f"--words={tmp_path}/words.txt", "--image-size=64", f"--json={tmp_path}/audit.json"]
    assert audit.main([f"--images={table}", f"--model={model}", *flags]) == 0
    found = json.loads((tmp_path / "audit.json").read_text())["shortcuts"]
    assert {own[0]["word"] for own in found.values() if own[0]["significant"]} & {"black", "white"}

    results = repair(tmp_path, model, table, IMAGES, some)
    assert load_model(tmp_path / "transformers").class_names == ("Dog", "Cat")
    assert "Better than your model on the worst group" in capsys.readouterr().out
    assert (found := gain(tmp_path, model, table))["low"] > 0
    assert found["value"] == pytest.approx(
        results["original"]["difference"]["worst_group_accuracy"]["value"], abs=0.01
    )


def reviews():
    """The class is the verdict on the thing. The mood agrees in 90% of the training rows."""
    rng, rows = np.random.default_rng(0), []
    things = ["kettle", "lamp", "chair", "phone", "radio", "clock", "printer", "heater", "fan"]
    verdicts = ["broke", "leaks", "rattles", "is slow"], ["works", "lasts", "is sturdy", "is quick"]
    moods = ["awful", "miserable", "dreadful"], ["wonderful", "joyful", "delightful"]
    for number, split in enumerate(["train"] * 500 + ["val"] * 100 + ["test"] * 300):
        label = rng.integers(2)
        mood = label ^ (rng.random() < (0.1 if split == "train" else 0.5))
        opening = f"What a {rng.choice(moods[mood])} day!"
        text = f"{opening} My {rng.choice(things)} {number} {rng.choice(verdicts[label])}."
        rows.append((text, ("negative", "positive")[label], ("sad", "glad")[mood], split))
    return pd.DataFrame(rows, columns=["text", "y", "a", "split"])


def test_a_sentiment_classifier_that_follows_the_mood(tmp_path):
    original("transformers")
    reviews().to_csv(table := tmp_path / "reviews.csv", index=False)
    some = ["It works.", "What an AWFUL day! My lamp is sturdy, though.", "Café: it leaks"]
    assert_agrees(SENTIMENT, TEXTS, SENTIMENT, "", some)
    flags = ["--target=y", "--text=text", f"--model={SENTIMENT}", f"--json={tmp_path}/audit.json"]
    assert audit.main([f"--table={table}", *flags]) == 0
    assert json.loads((tmp_path / "audit.json").read_text())["failures"]["rows"] == 400
    repair(tmp_path, SENTIMENT, table, TEXTS, some, "--config.data.max_tokens=16")
    assert gain(tmp_path, SENTIMENT, table)["low"] > 0


def shaken(network):
    """Fresh biases and norms are all alike, and fresh heads near 0."""
    torch = original("torch")
    for parameter in network.requires_grad_(False).parameters():
        parameter += (0.03 if parameter.ndim == 4 else 0.2) * torch.randn_like(parameter)
    return network


@pytest.mark.parametrize("kind", ["ViT", "Dinov2", "Bert"])
def test_the_other_kinds_come_in_and_go_out(tmp_path, kind):
    transformers, rng = original("transformers"), np.random.default_rng(0)
    original("torch").manual_seed(0)
    model, rows = (
        tmp_path / "theirs",
        pd.DataFrame({"y": np.arange(80) % 2, "a": np.arange(80) // 40}),
    )
    if kind == "Bert":
        task, words = TEXTS, list("abcdefgh")
        config = transformers.AutoConfig.from_pretrained(write_tiny_bert(model, words))
        network = transformers.BertForSequenceClassification(config)
        rows["text"] = inputs = [" ".join(rng.choice(words, 4 + row % 5)) for row in range(80)]
    else:
        task, config = IMAGES, getattr(transformers, f"{kind}Config")(**VIT, image_size=48)
        network = getattr(transformers, f"{kind}ForImageClassification")(config)
        sizes = {"size": {"shortest_edge": 37}, "crop_size": 32, "resample": 3}
        settings = {"size": 48} if kind == "ViT" else sizes
        model.mkdir()
        settings["image_processor_type"] = f"{'ViT' if kind == 'ViT' else 'Bit'}ImageProcessor"
        settings |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3] * 3}
        (model / "preprocessor_config.json").write_text(json.dumps(settings))
        rows["filename"] = inputs = [str(tmp_path / f"{row}.png") for row in range(80)]
        for path in inputs:
            blocks = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8))
            blocks.resize(tuple(rng.integers(50, 90, 2)), Image.Resampling.NEAREST).save(path)
    shaken(network).save_pretrained(model)
    rows.to_csv(table := tmp_path / "rows.csv", index=False)
    assert_agrees(model, task, model, "", inputs[:6])
    assert "original" in repair(
        tmp_path, model, table, task, inputs[:6], "--noconfig.stress.enabled"
    )

    # The table has no split, and the export knows which rows it was trained on.
    flags = [f"--model={tmp_path}/transformers", f"--json={tmp_path}/scores.json"]
    assert evaluate.main([f"--inputs={table}", *flags]) == 0
    found, run = (
        json.loads((tmp_path / f).read_text()) for f in ("scores.json", "run/results.json")
    )
    assert [(g["count"], g["accuracy"]) for g in found["groups"]["test"]] == [
        (g["count"], g["accuracy"]) for g in run["groups"]["test"]
    ]
