"""A run knows the data and the weights that it was made from."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from rdbench_jax import audit
from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.main import main
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.provenance import Digests
from rdbench_jax.trained import load_model
from tests.fake_data import edit
from tests.fake_models import write_tiny_bert
from tests.tiny_runs import tiny_config

QUICK = {"train.steps": 5, "train.batch_size": 16, "stress.enabled": False}


def write_table(folder, seed):
    size = np.random.default_rng(seed).normal(size=100)
    folder.mkdir(exist_ok=True)
    pd.DataFrame({"size": size, "y": size > 0}).to_csv(folder / "things.csv", index=False)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    write_table(folder / "data", seed=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        config = load_config("custom", QUICK | {"data.dir": "data", "data.path": "things.csv"})
        return folder, config, run_experiment(config, "run")


@pytest.fixture
def finished(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original[0], tmp_path / "copy"))
    return original[1:]


@pytest.mark.slow
def test_a_finished_run_is_printed_without_its_data_but_not_with_broken_data(finished, tmp_path):
    (config, results), table = finished, tmp_path / "copy/data/things.csv"
    table.write_text(table.read_text().replace("size,y", "size,z"))
    with pytest.raises(UserError, match=r"its data no longer loads.*Unknown column"):
        run_experiment(config, "run")
    table.unlink()
    assert run_experiment(config, "run") == results


def test_load_model_takes_the_copy_of_the_data_that_fits(finished, tmp_path, monkeypatch):
    write_table(tmp_path / "other", seed=1)
    monkeypatch.setenv("RDBENCH_DATA_DIR", str(tmp_path / "other"))
    expected = load_model("run").probabilities("test")
    with pytest.raises(UserError, match="a run on other data"):
        load_model("run", data_dir=str(tmp_path / "other"))
    shutil.move("data/things.csv", tmp_path / "other/things.csv")
    np.testing.assert_array_equal(load_model("run").probabilities("test"), expected)
    write_table(tmp_path / "other", seed=1)
    with pytest.raises(UserError, match="a run on other data"):
        load_model("run").predict("test")
    assert load_model("run").predict(pd.DataFrame({"size": [0.0]})).shape == (1,)


@pytest.mark.filterwarnings("ignore:overflow")
def test_outputs_that_are_not_finite_are_no_prediction(finished):
    with pytest.raises(UserError, match=r"not finite for 1 of 2 inputs.*position 1"):
        load_model("run").predict(pd.DataFrame({"size": [0.0, 1e300]}))


@pytest.mark.parametrize(
    ("name", "expected"), [("m.onnx", "would hold safetensors"), ("run", "is a folder")]
)
def test_an_export_is_refused_under_a_name_that_misleads(finished, name, expected):
    with pytest.raises(UserError, match=expected):
        load_model("run").export(name)


def test_local_weights_are_known_by_their_contents_wherever_they_lie(tmp_path):
    def check(weights):
        config = tiny_config("model=bert", backbone__weights=str(tmp_path / weights))
        Folder(tmp_path / "run").check(config, Digests.of(config, None))
        return config

    write_tiny_bert(tmp_path / "first", ["word"])
    config = check("first")
    with Folder(tmp_path / "run").claim(config, Digests.of(config, None)):
        pass
    shutil.copytree(tmp_path / "first", tmp_path / "moved")
    check("moved")
    edit(tmp_path / "first/model.safetensors", lambda content: content[:-1] + b"\0")
    with pytest.raises(UserError, match="a run from other weights"):
        check("first")


def test_a_photograph_that_changes_but_keeps_its_length_is_noticed(tmp_path):
    def write(number, level):
        path = tmp_path / "photos" / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (level, 0, 0)).save(path, compress_level=0)
        return path.stat().st_size

    (length,) = {write(number, number) for number in range(20)}
    fields = {"data.path": str(tmp_path / "photos"), "data.image_size": 8}
    config = load_config("custom:model=mlp", QUICK | fields)
    run_experiment(config, tmp_path / "run")
    assert write(0, 200) == length
    with pytest.raises(UserError, match="a run on other data"):
        run_experiment(config, tmp_path / "run")


def test_the_command_prints_a_finished_run_whose_table_is_gone(finished, capsys):
    fields = QUICK | {"data.dir": "data", "data.path": "things.csv"}
    flags = ["--config=custom", *(f"--config.{name}={value}" for name, value in fields.items())]
    shutil.rmtree("data")
    assert main([*flags, "--workdir=run"]) == 0
    assert f"{100 * finished[1]['test']['accuracy']:.1f} [" in capsys.readouterr().out
    assert main([*flags, "--workdir=new"]) == 1
    assert "There is no things.csv" in capsys.readouterr().err


def test_an_audit_never_replaces_a_runs_results(finished, capsys):
    assert audit.main(["--table=data/things.csv", "--target=y", "--json=run/results.json"]) == 1
    assert "a run's own file" in capsys.readouterr().err
