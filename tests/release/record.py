"""Writes surface.json and folders.tar.xz. It runs only on the release, commit 821784f:

    git worktree add ../release 821784f && cp -r tests/release ../release/tests/
    cd ../release && python -m tests.release.record

What it wrote is a promise to users, so a failing test is never a reason to run it again.
"""

import contextlib
import importlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

from rdbench_jax import audit
from rdbench_jax.main import main
from rdbench_jax.trained import load_model
from tests.release import surface
from tests.release.commands import ARCHIVE, AUDIT, COMMANDS, SURFACE

_WHOLE_MODULES = (
    "metrics losses destroy diagnostics configuration experiment trained recipes extend"
)
_SINGLE_NAMES = [
    *(f"models:{name}" for name in ("build_model", "load_backbone", "trainable")),
    *(f"extend:ranges.{name}" for name in ("Range", "between", "one_of")),
    *(f"extend:ranges.{n}" for n in ("POSITIVE", "NOT_NEGATIVE", "UP_TO_ONE", "BELOW_ONE")),
    *(f"tables:{name}" for name in ("read_table", "numbers", "categories")),
    "models.tokenizer:encode",
    "errors:UserError",
    "auditing.table:audit_table",
]
_MADE_BY_A_FUNCTION = ("trained:TrainedModel",)


def record_surface():
    names = _SINGLE_NAMES + [
        f"{module}:{name}"
        for module in _WHOLE_MODULES.split()
        for name in importlib.import_module(f"rdbench_jax.{module}").__all__
    ]
    names += [f"{name}.{m}" for name in names for m in surface.members(surface.find(name))]
    described = {name: surface.describe(surface.find(name)) for name in sorted(names)}
    described |= {name: {} for name in _MADE_BY_A_FUNCTION}
    configs = {
        path.stem: surface.fields(path.stem) for path in sorted(Path("configs").glob("*.py"))
    }
    common = dict(sorted(set.intersection(*(set(own.items()) for own in configs.values()))))
    content = {
        "names": described,
        "flags": {command: surface.flags(command) for command in surface.COMMANDS},
        "fields_of_every_config": common,
        "fields": {
            c: {k: v for k, v in own.items() if k not in common} for c, own in configs.items()
        },
    }
    SURFACE.write_text(json.dumps(content, indent=1) + "\n")


def write_data():
    """Both sets hold copies, so that a change in how those are split would show."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    a = np.where(rng.random(300) < 0.8, y, 1 - y)
    table = pd.DataFrame(
        {
            "size": (y + rng.normal(0, 0.5, 300)).round(4),
            "weight": rng.normal(50, 10, 300).round(4),
            "a": np.array(["north", "south"])[a],
            "y": np.array(["small", "big"])[y],
        }
    )
    Path("data").mkdir()
    pd.concat([table, table[:60]]).to_csv("data/things.csv", index=False)
    pixels = rng.integers(150, size=(50, 8, 8, 3)) + 100 * y[:50, None, None, None]
    for number in range(60):
        source = number % 50
        folder = Path("data/photos", ["dark", "light"][y[source]], ["near", "far"][a[source]])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[source].astype(np.uint8)).save(folder / f"{number}.png")


def interrupt(name, stage_folder):
    from rdbench_jax.training.record import Record

    visit = Record.visit

    def stop_half_way(record, step, state, stopping):
        visit(record, step, state, stopping)
        if step == 10 and record._run.folder.name == stage_folder:
            raise KeyboardInterrupt

    with mock.patch.object(Record, "visit", stop_half_way):
        assert main([*COMMANDS[name], f"--workdir={name}"]) == 130


def record_folders():
    write_data()
    expected = Path("expected")
    expected.mkdir()
    for name, flags in COMMANDS.items():
        assert main([*flags, f"--workdir={name}"]) == 0
    for name, stage_folder in (("in_first_stage", "errors"), ("in_last_stage", "in_last_stage")):
        for file in ("results.json", "metrics.jsonl"):
            shutil.copy(Path(name, file), expected / f"{name}-{file}")
        shutil.rmtree(name)
        interrupt(name, stage_folder)
    shutil.rmtree("in_last_stage/stages")

    table = pd.read_csv("data/things.csv")
    photos = sorted(Path("data/photos").rglob("*.png"))
    for name, inputs in (("finished", table), ("photos", photos)):
        np.save(expected / f"{name}.npy", load_model(name).probabilities(inputs))
    load_model("finished").export(expected / "finished.safetensors")
    assert audit.main([*AUDIT, f"--json={expected / 'audit.json'}"]) == 0

    # These only take room: no command reads them.
    finished = [path.parent for path in Path().rglob("checkpoints/20")]
    for folder in [*Path().rglob("tensorboard"), *(path / "10" for path in finished)]:
        shutil.rmtree(folder)
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(
                path, filter=lambda entry: entry.replace(uname="", gname="", mtime=0, deep=False)
            )


if __name__ == "__main__":
    record_surface()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record_folders()
