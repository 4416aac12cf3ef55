"""Runs and exports that commit f1a1ffc wrote still open, predict and report."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from rdbench_jax import stress
from rdbench_jax.report.__main__ import main as report
from rdbench_jax.trained import load_model
from tests.release.commands_f1a1ffc import ARCHIVE, RUNS, TORCH_FORMS


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(Path(path).read_text())


def assert_predicts_as_recorded(model, name):
    found = load_model(model).probabilities(f"new/{RUNS[name].inputs}")
    np.testing.assert_allclose(found, np.load(f"expected/{name}.npy"), atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_as_it_did_without_its_data(name):
    Path("data").rename("new")
    assert_predicts_as_recorded(f"runs/{name}", name)


@pytest.mark.parametrize("name", RUNS)
def test_an_export_predicts_as_it_did_without_its_run_or_pretrained_weights(name):
    Path("data").rename("new")
    for folder in ("runs", "vit", "bert"):
        shutil.rmtree(folder)
    assert_predicts_as_recorded(f"exports/{name}.safetensors", name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["photos", "frozen_texts", "two_stages", "erased"])
def test_a_runs_checkpoint_gives_the_stored_predictions_for_its_test_split(name):
    stored = np.load(f"runs/{name}/predictions.npz")["test_probabilities"]
    np.testing.assert_allclose(load_model(f"runs/{name}").probabilities("test"), stored, atol=1e-4)


@pytest.mark.parametrize(("name", "form"), TORCH_FORMS.items())
def test_an_export_for_pytorch_has_the_tensors_that_it_had(name, form):
    load_model(f"runs/{name}").export("again.safetensors", form)
    again, stored = load_file("again.safetensors"), load_file(f"exports/{name}-{form}.safetensors")
    assert again.keys() == stored.keys()
    for key, tensor in stored.items():
        np.testing.assert_allclose(again[key], tensor, atol=1e-5)


@pytest.mark.slow
def test_the_stress_command_scores_a_stored_run_as_it_was_scored():
    assert stress.main(["--workdir=runs/two_stages"]) == 0
    stored, again = (read(f"runs/two_stages/{file}.json") for file in ("results", "stress"))
    assert {name: again["test"][name] for name in stored["test"]} == pytest.approx(stored["test"])


def test_a_report_holds_every_runs_figures():
    assert report(["runs", "--csv=table.csv", "--html=page.html", "--latex=table.tex"]) == 0
    stored = [row["test"]["accuracy"]["mean"] for row in read("runs/sweep/results.json")["rows"]]
    stored += [read(f"runs/{name}/results.json")["test"]["accuracy"] for name in RUNS]
    assert sorted(pd.read_csv("table.csv")["test.accuracy.mean"]) == pytest.approx(sorted(stored))


@pytest.mark.parametrize("folder", ["runs/sweep", "runs/two_stages"])
def test_stored_predictions_give_the_paired_difference_from_erm(folder):
    assert report([folder, "--baseline=erm", "--csv=table.csv"]) == 0
    table = pd.read_csv("table.csv", index_col="method").filter(like="test.accuracy.")
    table.columns = table.columns.str.removeprefix("test.accuracy.")
    ((_, method),) = table.drop("erm").iterrows()
    assert method["difference"] == pytest.approx(
        method["mean"] - table.loc["erm", "mean"], abs=1e-6
    )
    assert method["difference_low"] < method["difference"] < method["difference_high"]
