"""Folders that the release wrote still open, predict, resume and report."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from rdbench_jax import audit, stress
from rdbench_jax.main import main
from rdbench_jax.report.__main__ import main as report
from rdbench_jax.trained import load_model
from tests.release.commands import ARCHIVE, AUDIT, COMMANDS


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(Path(path).read_text())


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def keys(tree, prefix=""):
    """The dotted names of all that nested dictionaries hold."""
    entries = tree.items() if isinstance(tree, dict) else ()
    return {
        key for name, value in entries for key in (prefix + name, *keys(value, f"{prefix}{name}."))
    }


@pytest.mark.parametrize("name", ["finished", "photos"])
def test_a_finished_run_prints_its_figures_and_stays_as_it_is(name, capsys):
    before = files(name)
    assert main([*COMMANDS[name], f"--workdir={name}"]) == 0
    assert (
        f"{100 * read(f'{name}/results.json')['test']['accuracy']:.1f} [" in capsys.readouterr().out
    )
    assert files(name) == before


@pytest.mark.parametrize("name", ["finished", "photos"])
def test_a_finished_run_predicts_as_it_did_and_keeps_its_test_split(name):
    photos = sorted(Path("data/photos").rglob("*.png"))
    inputs = photos if name == "photos" else pd.read_csv("data/things.csv")
    model = load_model(name)
    expected = np.load(f"expected/{name}.npy")
    np.testing.assert_allclose(model.probabilities(inputs), expected, atol=1e-4)
    counts = read(f"{name}/results.json")["data"]["counts"]["test"]
    assert len(model.predict("test")) == np.sum(counts)


def test_an_export_has_the_tensors_that_it_had():
    load_model("finished").export("again.safetensors")
    again = load_file("again.safetensors")
    for name, tensor in load_file("expected/finished.safetensors").items():
        np.testing.assert_array_equal(again[name], tensor)


@pytest.mark.slow
def test_the_stress_command_repeats_a_finished_runs_figures():
    assert stress.main(["--workdir=finished"]) == 0
    stored, again = read("finished/results.json"), read("finished/stress.json")
    assert keys(stored) <= keys(again)
    assert {name: again["test"][name] for name in stored["test"]} == pytest.approx(stored["test"])
    assert again["stress"]["accuracy"] == pytest.approx(stored["stress"]["accuracy"], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in_first_stage", "in_last_stage"])
def test_an_interrupted_run_ends_as_it_would_have(name, capsys):
    assert main([*COMMANDS[name], f"--workdir={name}"]) == 0
    assert "Resuming from step 10" in capsys.readouterr().err
    logs = (f"{name}/metrics.jsonl", f"expected/{name}-metrics.jsonl")
    losses, expected = (pd.read_json(log, lines=True)["train/loss"].tolist() for log in logs)
    assert losses == pytest.approx(expected, rel=1e-3)
    results, expected = read(f"{name}/results.json"), read(f"expected/{name}-results.json")
    assert keys(expected) <= keys(results)
    assert results["data"]["counts"] == expected["data"]["counts"]
    assert results["test"]["accuracy"] == pytest.approx(expected["test"]["accuracy"], abs=0.02)
    assert main([*COMMANDS[name], f"--workdir={name}"]) == 0


def test_a_sweep_prints_its_table_and_finishes_a_run_that_it_lacks(capsys):
    stored = read("sweep/results.json")
    assert main([*COMMANDS["sweep"], "--workdir=sweep"]) == 0
    table = capsys.readouterr().out
    for row in stored["rows"]:
        assert f"{100 * row['test']['accuracy']['mean']:.1f} ±" in table
    Path("sweep", stored["rows"][0]["folders"][1], "results.json").unlink()
    assert main([*COMMANDS["sweep"], "--workdir=sweep"]) == 0
    for row, before in zip(read("sweep/results.json")["rows"], stored["rows"], strict=True):
        assert keys(before) <= keys(row)
        assert row["test"]["accuracy"]["values"] == pytest.approx(
            before["test"]["accuracy"]["values"]
        )


def test_a_report_holds_the_stored_figures(capsys):
    assert report([".", "--csv=table.csv", "--html=page.html", "--latex=table.tex"]) == 0
    assert "Unfinished, and left out: in_first_stage, in_last_stage" in capsys.readouterr().out
    with open("table.csv") as table:
        means = sorted(float(row["test.accuracy.mean"]) for row in csv.DictReader(table))
    stored = [row["test"]["accuracy"]["mean"] for row in read("sweep/results.json")["rows"]]
    stored += [read(f"{name}/results.json")["test"]["accuracy"] for name in ("finished", "photos")]
    assert means == pytest.approx(sorted(stored))
    page = Path("page.html").read_text()
    assert "<img" in page
    assert "No examples" not in page


def test_an_audit_has_the_keys_and_counts_that_it_had():
    assert audit.main([*AUDIT, "--json=audit.json"]) == 0
    stored, again = read("expected/audit.json"), read("audit.json")
    assert keys(stored) <= keys(again)
    stored, again = stored["attributes"]["a"], again["attributes"]["a"]
    assert again["counts"] == stored["counts"]
    assert again["magnitudes"] == pytest.approx(stored["magnitudes"])
