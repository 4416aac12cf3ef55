"""Writes f1a1ffc.tar.xz. It runs only on that commit:

    git worktree add ../release f1a1ffc && cp -r tests/release ../release/tests/
    cd ../release && python -m tests.release.record_f1a1ffc

What it wrote is a promise to users, so a failing test is never a reason to run it again.
"""

import contextlib
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from rdbench_jax.main import main
from rdbench_jax.trained import load_model
from tests.fake_models import write_tiny_bert
from tests.models.test_vit import write_vit
from tests.release.commands_f1a1ffc import ARCHIVE, RUNS, SWEEP, TORCH_FORMS

# That commit writes absolute paths into what it stores, so these are made up.
_PLACE = Path("/tmp/example")


def write_data():
    rng, count = np.random.default_rng(0), 160
    y = rng.integers(2, size=count)
    a = np.where(rng.random(count) < 0.7, y, 1 - y)
    labels = {"a": np.array(["north", "south"])[a], "y": np.array(["small", "big"])[y]}
    size, weight = (y + rng.normal(0, 0.5, count)).round(3), rng.normal(50, 10, count).round(3)
    coat = rng.choice(["long", "short"], count)
    Path("data").mkdir()
    table = pd.DataFrame({"size": size, "weight": weight, "coat": coat, **labels})
    table.to_csv("data/things.csv", index=False)
    features = np.c_[size, weight, rng.normal(2 * a), rng.normal(size=count)].astype(np.float32)
    np.savez("data/features.npz", features=features, labels=labels["y"], attributes=labels["a"])

    fillers = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
    words = np.c_[labels["y"], labels["a"], rng.choice(fillers, (count, 4))]
    notes = pd.DataFrame({"text": [" ".join(row) for row in words], **labels})
    notes.to_csv("data/notes.csv", index=False)
    write_tiny_bert("bert", words.ravel(), depth=1, width=8, positions=16)
    # As a model of sentence-transformers has them. That commit pooled [CLS] regardless.
    modules = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (path, kind) in enumerate([("", "Transformer"), ("1_Pooling", "Pooling")])
    ]
    Path("bert/modules.json").write_text(json.dumps(modules))
    Path("bert/1_Pooling").mkdir()
    pooling = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
    Path("bert/1_Pooling/config.json").write_text(json.dumps(pooling))
    Path("bert/tokenizer_config.json").write_text(json.dumps({"pad_token": "[PAD]"}))

    for number in range(80):
        folder = Path("data/photos", labels["y"][number], labels["a"][number])
        folder.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(150, size=(6, 8, 3)) + 100 * y[number]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    Path("vit").mkdir()
    write_vit(Path("vit"), depth=1)


def record():
    write_data()
    Path("exports").mkdir()
    Path("expected").mkdir()
    for name, command in RUNS.items():
        assert main([*command.flags(), f"--workdir=runs/{name}"]) == 0
        model = load_model(f"runs/{name}")
        np.save(f"expected/{name}.npy", model.probabilities(f"data/{command.inputs}"))
        model.export(f"exports/{name}.safetensors")
        if form := TORCH_FORMS.get(name):
            model.export(f"exports/{name}-{form}.safetensors", form)
    assert main([*SWEEP.flags(), "--workdir=runs/sweep"]) == 0

    # These only take room. The table's run stands for one whose owner kept no checkpoints.
    for folder in [*Path().rglob("tensorboard"), Path("runs/table/checkpoints")]:
        shutil.rmtree(folder)
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(
                path, filter=lambda entry: entry.replace(uname="", gname="", mtime=0, deep=False)
            )


if __name__ == "__main__":
    _PLACE.mkdir()
    try:
        with contextlib.chdir(_PLACE):
            record()
    finally:
        shutil.rmtree(_PLACE)
