"""A model file says nothing of where things lie on the machine that wrote it."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.main import main
from rdbench_jax.runs.local_paths import public_config
from rdbench_jax.trained import load_model
from tests.release.commands_f1a1ffc import ARCHIVE, RUNS, TORCH_FORMS


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Data, weights and stored runs, in the working folder `secret`."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "secret", filter="data")
    monkeypatch.chdir(tmp_path / "secret")
    return tmp_path / "secret"


@pytest.mark.slow
def test_a_frozen_run_finds_its_weights_from_anywhere_and_no_model_file_names_them(
    home, monkeypatch
):
    weights = Path("bert").rename("secret_bert")  # As a relative path, it looks like a hub's id.
    for name, key in (("config", "_name_or_path"), ("tokenizer_config", "special_tokens_map_file")):
        path = weights / f"{name}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {key: str(home / "old")}))
    Path("data/notes.csv").rename("data/secret.csv")
    fields = {"backbone.weights": weights, "data.dir": home, "data.path": "data/secret.csv"}
    command = RUNS["frozen_texts"]
    assert main([*command._replace(fields=command.fields | fields).flags(), "--workdir=run"]) == 0
    expected = load_model("run").probabilities("data/secret.csv")

    monkeypatch.chdir(home.parent)
    load_model(home / "run").export("whole.safetensors")
    files = [home / "run/selected.safetensors", Path("whole.safetensors")]
    assert [b"secret" in file.read_bytes() for file in files] == [False, False]
    for model in (home / "run", *files):
        found = load_model(model).probabilities(home / "data/secret.csv")
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("name", "form"), [("photos", "whole"), *TORCH_FORMS.items()])
def test_no_form_of_a_stored_runs_export_has_its_paths(home, monkeypatch, name, form):
    record = home / "runs" / name / "config.json"
    config = json.loads(record.read_text())
    config["data"] |= {"dir": "secret", "path": "secret_file", "images": "secret_images"}
    config["backbone"]["weights"] = "secret/vit" if name == "photos" else ""
    record.write_text(json.dumps(config))
    monkeypatch.chdir(home / "data")
    load_model(record.parent).export("out.safetensors", form)
    assert b"secret" not in Path("out.safetensors").read_bytes()


def test_a_hubs_id_stays_and_a_path_in_any_field_goes():
    config = load_config("waterbirds_did:scale=frozen").unlock()
    config.data.labels = "~/secret.csv"
    config.sweep.candidates = ("backbone.weights=/secret",)
    public = public_config(config)
    assert "secret" not in public.to_json()
    assert public.backbone.weights == config.backbone.weights
    assert "/" in public.backbone.weights
