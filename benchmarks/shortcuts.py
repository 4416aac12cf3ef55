"""Measures the image audit on real photographs: python -m benchmarks.shortcuts OUT [CHECK ...].

It reads CelebA and Dogs & Cats in $RDBENCH_DATA_DIR, and writes tables, pages and runs in OUT.
Try a new design with --sample=development, so that the final sample stays fit to judge it.
"""

import argparse
import contextlib
import csv
import io
import json
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import shortcut_cases as cases
from rdbench_jax import audit, main
from rdbench_jax.auditing.images import embeddings, held_out, slices, vocabulary
from rdbench_jax.data.images.decoding import decode

_METHODS = ("erm", "group_dro", "group_dro+bfr", "erm+erase")
_SEEDS, _NULL_AUDITS, _ERROR_RATE = 3, 100, 0.1


def _run(command: Callable[[Sequence[str]], int], *flags: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if status := command(flags):
            raise SystemExit(status)


def _audit(images: Path, *flags: str) -> dict[str, list[dict[str, Any]]]:
    figures, page = images.with_suffix(".json"), images.with_suffix(".html")
    _run(audit.main, f"--images={images}", f"--json={figures}", f"--html={page}", *flags)
    return json.loads(figures.read_text())["shortcuts"]


def _show(title: str, entries: list[dict[str, Any]], right: Collection[str], side: str) -> None:
    """A right word counts only on the right side: "with black", and not "without black"."""
    first = entries[:5]
    is_named = any(entry["word"] in right and entry["fails"] == side for entry in first)
    words = (f"{e['fails']} {e['word']}{' (significant)' * e['significant']}" for e in first)
    print(f"{title}: {'named' if is_named else 'MISSED'}: {'; '.join(words)}", flush=True)


def _read(table: Path) -> tuple[list[dict[str, str]], np.ndarray]:
    """Its rows, and their pixels as the audit sees them."""
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return rows, np.stack([decode(row["filename"], 128) for row in rows])


def faces(data: Path, out: Path, sample: str) -> None:
    """There is only one sample of these."""
    _show("blond", _audit(cases.faces(data, out))["blond"], cases.MEN, "with")


def pets(data: Path, out: Path, sample: str) -> None:
    _show("dogs", _audit(cases.biased_pets(data, out, sample))["dog"], cases.DARK, "with")


def _show_reliance(name: str, table: Path) -> None:
    """There is nothing to name unless the stand-in takes the shortcut."""
    rows, pixels = _read(table)
    labels = np.array([cases.ANIMALS.index(row["y"]) for row in rows])
    is_changed = np.array([row["changed"] == "1" for row in rows])
    features = embeddings.resnet_features(embeddings.RESNET, pixels)
    wrong = held_out.held_out_probabilities(features, labels, 2).argmax(axis=1) != labels
    changed, others = (wrong[(labels == 0) & side].mean() for side in (is_changed, ~is_changed))
    print(f"{name}: the stand-in fails on {changed:.0%} of changed cats, {others:.0%} of the rest")


def planted(data: Path, out: Path, sample: str) -> None:
    for name, shortcut in cases.PLANTED.items():
        table = cases.planted_pets(data, out, name, sample)
        _show_reliance(name, table)
        for model, flags in (("stand-in", []), ("simulated", ["--predictions=simulated"])):
            _show(f"{name}, {model}", _audit(table, *flags)["cat"], shortcut.words, "with")


def chance(data: Path, out: Path, sample: str) -> None:
    """The pets' embeddings with random classes and random errors, where nothing is to be found."""
    _, pixels = _read(cases.biased_pets(data, out, sample))
    images = embeddings.embed_images(embeddings.SIGLIP, pixels)
    words = vocabulary.read_words(vocabulary.DEFAULT_WORDS)
    embedded = vocabulary.embed_vocabulary(embeddings.SIGLIP, words, cases.ANIMALS, "")
    alarms = []
    for seed in range(_NULL_AUDITS):
        rng = np.random.default_rng(seed)
        labels = rng.integers(0, 2, len(images))
        predicted = labels ^ (rng.random(len(images)) < _ERROR_RATE)
        outcomes = slices.Outcomes(labels, predicted, np.eye(2)[predicted])
        alarms.append(slices.find_slices(images, outcomes, embedded)[0].significant)
    print(f"chance: a word in {sum(alarms[:20])} of the first 20, {sum(alarms)} of {len(alarms)}")


def _with_true_test(guessed: Path, data: Path) -> Path:
    """The audit's table for training, with the data set's test split and its true coats."""
    with guessed.open(newline="") as file:
        header, *rows = csv.reader(file)
    # Which name a coat gets makes no difference to the worst of the four groups.
    values = sorted({row[2] for row in rows})
    test = [
        (path, cases.ANIMALS[label], values[coat], "test")
        for path, label, coat in zip(*cases.pets(data, "test"), strict=True)
    ]
    table = guessed.with_name("guessed-and-test.csv")
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([header, *(row for row in rows if row[3] != "test"), *test])
    return table


def repair(data: Path, out: Path, sample: str) -> None:
    """Trains on guessed groups, and scores by true ones."""
    _audit(cases.biased_pets(data, out, sample), f"--groups={out / 'guessed.csv'}")
    table = _with_true_test(out / "guessed.csv", data)
    for method in _METHODS:
        worst = []
        for seed in range(_SEEDS):
            folder = out / f"runs-{sample}" / f"{method}-{seed}"
            flags = f"--config.data.path={table}", f"--config.seed={seed}", f"--workdir={folder}"
            _run(main.main, f"--config=custom:scale=frozen,method={method}", *flags)
            results = json.loads((folder / "results.json").read_text())
            worst.append(100 * results["test"]["worst_group_accuracy"])
        spread = f"{np.mean(worst):.1f} ± {np.std(worst, ddof=1):.1f}"
        print(f"{method}: worst true group {spread} {np.round(worst, 1)}", flush=True)


CHECKS = {check.__name__: check for check in (faces, pets, planted, chance, repair)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shortcuts", description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--sample", choices=cases.SAMPLES, default="final")
    arguments = parser.parse_args()
    if not (set(arguments.checks) <= set(CHECKS) and os.environ.get("RDBENCH_DATA_DIR")):
        parser.error(f"set RDBENCH_DATA_DIR, and choose from {', '.join(CHECKS)}")
    for name in arguments.checks or CHECKS:
        CHECKS[name](Path(os.environ["RDBENCH_DATA_DIR"]), arguments.out, arguments.sample)
