"""Sweeps: what they plan, and how they go on. Most tests train nothing, and make figures up."""

import itertools
import json
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.data import DATASETS
from rdbench_jax.errors import Diverged
from rdbench_jax.main import main
from rdbench_jax.methods import METHODS
from rdbench_jax.report.__main__ import main as report
from rdbench_jax.runs.folder import Folder
from rdbench_jax.sweep import runner, teams
from rdbench_jax.sweep.plan import plan_cells
from tests.tiny_runs import contents, read_results, sweep_members, tiny_flags

TUNING = {
    "sweep__method": "erm,lff",
    "sweep__seed": "0,1",
    "sweep__candidates": "lff.q=0.3,0.5,0.9",
    "sweep__rule": "val_worst_group",
    "sweep__tuning_seed": "10,11",
}


def folders(spec, **flags):
    flags = {name.replace("__", "."): value for name, value in flags.items()}
    return [
        folder for cell in plan_cells(ConfigRequest.parse(spec, flags)) for folder in cell.folders
    ]


def test_settings_are_crossed_within_an_entry_and_skip_methods_that_ignore_them():
    settings = "default; lff.q=0.5,0.7 train.steps=5,6; monitor.layers=(backbone/hidden1,backbone)"
    names = folders("cmnist_did", sweep__method="erm,lff", sweep__settings=settings)
    assert [name.removesuffix("-seed0") for name in names if "monitor" not in name] == [
        "erm-hmlp-mlp",
        "erm-hmlp-mlp-train.steps=5",
        "erm-hmlp-mlp-train.steps=6",
        "lff-hmlp-mlp",
        "lff-hmlp-mlp-lff.q=0.5-train.steps=5",
        "lff-hmlp-mlp-lff.q=0.5-train.steps=6",
        "lff-hmlp-mlp-train.steps=5",
        "lff-hmlp-mlp-train.steps=6",
    ]
    assert len(names) == 10
    assert not any("/" in name for name in names)


def test_each_benchmark_has_its_own_recipe_and_may_fix_an_axis():
    flags = {"sweep.benchmark": "cmnist_did,celeba_bfr:bias=natural,model=cnn"}
    flags |= {"sweep.bias": "hmlp,lmlp", "train.steps": "7"}
    *digits, faces = sweep_members("cmnist_did:method=erm", flags)
    assert [member.bias for member in digits] == ["hmlp", "lmlp"]
    assert faces == load_config("celeba_bfr:method=erm,model=cnn", {"train.steps": 7})
    narrowed = folders("cmnist_did:bias=lmlp", sweep__benchmark=flags["sweep.benchmark"])
    assert narrowed == ["cmnist_did-lff+did-lmlp-mlp-seed0"]


def test_the_leaderboard_has_every_method_and_its_stress_settings_reach_each_task():
    listed = {name.split("+")[0] for name in load_config("leaderboard").sweep.method}
    assert listed == set(METHODS)
    flags = {"sweep.method": "erm", "stress.strengths": "50"}
    configs = [
        c.candidates[0].config for c in plan_cells(ConfigRequest.parse("leaderboard", flags))
    ]
    assert [(c.scale, c.stress.probes, c.stress.strengths) for c in configs] == [
        ("frozen", False, (50,))
    ] * 4
    assert [c.stress.cross_targets for c in configs] == [(), ("Smiling",), ("Black_Hair",), ()]


def test_a_recipe_that_no_benchmark_would_follow_is_refused(tmp_path, refusal):
    (tmp_path / "mine.py").write_text(
        "from rdbench_jax.configuration import load_config\n"
        "def get_config(options):\n"
        "    return load_config('digits_did', {'train.steps': 5, 'sweep.benchmark': 'digits_did'})"
    )
    assert "sets train.steps" in refusal(f"--config={tmp_path / 'mine.py'}")


@pytest.mark.parametrize(
    ("name", "runs"), [("rdbench", 216), ("did_ablation", 3 * (3 * 7 + 5)), ("bfr_ablation", 27)]
)
def test_the_shipped_sweeps_have_their_documented_runs(name, runs):
    assert len(set(folders(f"{name}:scale=small"))) == runs


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (TUNING | {"sweep__tuning_seed": "1,10"}, "Seed 1 would be used both"),
        (TUNING | {"sweep__seed": "", "seed": 10}, "Seed 10 would be used both"),
        (TUNING | {"sweep__rule": "test_accuracy"}, "Did you mean val_accuracy"),
        (TUNING | {"sweep__rule": "val_fresh_worst_group"}, "needs the stress test"),
        (TUNING | {"sweep__candidates": "data.correlation=0.5,0.9"}, "changes the data"),
        (TUNING | {"sweep__settings": "lff.q=0.1"}, "in both"),
        ({"sweep__settings": "lff.qq=1"}, "Did you mean lff.q"),
        ({"sweep__settings": "lff.q=0.5,7"}, "lff.q must be"),
        ({"sweep__settings": "lff.q=0.5, 0.7"}, "can't be read"),
        ({"sweep__settings": "method=erm,lff"}, "Use sweep.method"),
        ({"sweep__settings": "data.correlation=0.9,0.01"}, "Impossible bias"),
        ({"sweep__settings": "train.batch_size=64,30"}, "doesn't divide"),
        ({"sweep__settings": " ".join(f"f{i}=1,2" for i in range(40))}, "at most 10,000"),
        ({"sweep__method": "lff+did+bfr,lff+bfr+did"}, "twice"),
        ({"sweep__seed": "0,-1"}, "seed must be"),
    ],
)
def test_a_mistake_is_refused_before_any_run(refusal, training, flags, expected):
    assert expected in refusal(*tiny_flags(**flags))
    assert not training.runs


def test_a_method_that_trains_on_validation_data_is_not_tuned_there(refusal):
    flags = TUNING | {"sweep__method": "dfr", "sweep__candidates": "train.steps=5,6"}
    assert "dfr trains on the validation split" in refusal(*tiny_flags(**flags))


def test_a_shard_must_be_one_of_a_sweeps(refusal):
    assert "from 0 to N - 1" in refusal(*tiny_flags(sweep__seed="0,1"), "--shard=2/2")
    assert "a single run" in refusal(*tiny_flags(), "--shard=0/2")


def test_settings_are_chosen_on_validation_figures_of_other_seeds(training, tmp_path, capsys):
    command = [*tiny_flags(**TUNING), f"--workdir={tmp_path}"]
    assert main(command) == 0
    table, summary = capsys.readouterr().out, read_results(tmp_path)
    erm, lff = summary["rows"]
    assert lff["test"]["accuracy"]["values"] == [0.5, 0.501]
    assert (lff["settings"], lff["seeds"]) == ({"lff.q": "0.5"}, [0, 1])
    assert (lff["group_labels_used"], erm["group_labels_used"]) == (["selection"], [])
    assert (lff["settings_chosen_by"], erm["settings_chosen_by"]) == ("val_worst_group", None)
    (choice,) = summary["choices"]
    assert [c["score"] for c in choice["candidates"]] == pytest.approx([0.4, 0.5, 0.3])
    assert (len(training.runs), training.compiled) == (2 + 6 + 2, 1 + 3 + 1)

    before = contents(tmp_path)
    assert main(command) == 0
    assert (capsys.readouterr().out, contents(tmp_path)) == (table, before)
    assert report([str(tmp_path)]) == 0
    assert capsys.readouterr().out.removesuffix("Tuning runs, left out: 6.\n") in table
    assert report([str(tmp_path / "tuning")]) == 1


def test_a_diverged_candidate_loses_but_any_other_failure_delays_the_choice(training, tmp_path):
    command = [*tiny_flags(**TUNING), f"--workdir={tmp_path}"]
    training.errors["lff-hmlp-mlp-lff.q=0.5-seed11"] = Diverged("not finite")
    training.errors["lff-hmlp-mlp-lff.q=0.3-seed10"] = MemoryError()
    assert main(command) == 1
    assert [row["method"] for row in read_results(tmp_path)["rows"]] == ["erm"]
    training.errors.clear()
    assert main(command) == 0
    assert read_results(tmp_path)["rows"][1]["settings"] == {"lff.q": "0.3"}


def test_a_failed_member_is_listed_and_tried_again(training, tmp_path, capsys):
    flags = tiny_flags(sweep__method="erm,lff", sweep__seed="0,1", train__parallel_seeds=2)
    training.errors["erm-hmlp-mlp-seed0"] = RuntimeError("out of memory")
    assert main([*flags, f"--workdir={tmp_path}"]) == 1
    output, summary = capsys.readouterr(), read_results(tmp_path)
    assert "erm-hmlp-mlp-seed0. RuntimeError: out of memory" in output.out
    assert "failed: erm-hmlp-mlp-seed0." in output.err
    assert [row["seeds"] for row in summary["rows"]] == [[1], [0, 1]]
    assert summary["failed"] == ["erm-hmlp-mlp-seed0"]

    training.errors, training.runs = {}, []
    assert main([*flags, f"--workdir={tmp_path}"]) == 0
    assert (training.runs, read_results(tmp_path)["failed"]) == (["erm-hmlp-mlp-seed0"], [])
    assert not list(tmp_path.rglob("failure.json"))


def test_shards_run_each_member_once_and_the_last_prints_the_table(training, tmp_path, capsys):
    flags = tiny_flags(**TUNING | {"sweep__bias": "hmlp,lmlp"})
    assert main([*flags, f"--workdir={tmp_path / 'whole'}"]) == 0
    table, whole, training.runs = capsys.readouterr().out, training.runs, []
    flags.append(f"--workdir={tmp_path / 'split'}")

    # Another shard is starting, and has the sweep's folder for a moment.
    held = Folder(tmp_path / "split").locked()
    held.__enter__()
    threading.Timer(0.5, held.__exit__, [None] * 3).start()
    assert main([*flags, "--shard=2/3"]) == main([*flags, "--shard=0/3"]) == 0
    assert not capsys.readouterr().out
    assert not (tmp_path / "split" / "results.json").exists()
    assert report([str(tmp_path / "split")]) == 0
    assert "split/lff-lmlp-mlp-seed0" in capsys.readouterr().out.partition("Unfinished")[2]

    assert main([*flags, "--shard=1/3"]) == 0
    assert capsys.readouterr().out == table.replace("whole/report", "split/report")
    assert sorted(training.runs) == sorted(whole)
    assert read_results(tmp_path / "split") == read_results(tmp_path / "whole")


def test_data_is_loaded_once_for_each_seed_not_for_each_method(training, tmp_path, monkeypatch):
    source, seeds = DATASETS["digits"], []
    counting = source._replace(load=lambda config: seeds.append(config.seed) or source.load(config))
    monkeypatch.setitem(DATASETS, "digits", counting)
    flags = tiny_flags(sweep__method="erm,lff,group_dro", sweep__seed="0,1")
    assert main([*flags, f"--workdir={tmp_path}"]) == 0
    assert (seeds, training.compiled) == ([0, 1], 3)


def test_a_sweep_stored_before_settings_existed_is_still_finished(training, tmp_path):
    command = [*tiny_flags(sweep__seed="0,1"), f"--workdir={tmp_path}"]
    assert main(command) == 0
    (tmp_path / "members.json").unlink()
    for path in tmp_path.rglob("config.json"):
        config = json.loads(path.read_text())
        config["sweep"] = {k: config["sweep"][k] for k in ("method", "bias", "model", "seed")}
        path.write_text(json.dumps(config))
    before = contents(tmp_path)
    assert main(command) == report([str(tmp_path)]) == 0
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_real_sweep_outlives_a_diverging_run_and_its_page_has_the_plots(tmp_path, capsys):
    settings = "optimizer.learning_rate=1e4,0.1"
    flags = tiny_flags("method=erm", optimizer__name="sgd", sweep__settings=settings)
    assert main([*flags, f"--workdir={tmp_path}"]) == 1
    assert "non-finite" in capsys.readouterr().out
    (row,) = read_results(tmp_path)["rows"]
    (folder,) = row["folders"]
    assert row["test"]["accuracy"]["mean"] == read_results(tmp_path / folder)["test"]["accuracy"]
    before = contents(tmp_path)
    assert main([*flags, f"--workdir={tmp_path}"]) == 1
    assert contents(tmp_path) == before
    assert report([str(tmp_path), f"--html={tmp_path / 'page.html'}", "--no-examples"]) == 0
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<img") == 5


def one_device(monkeypatch, backend):
    machine = SimpleNamespace(default_backend=lambda: backend, device_count=lambda: 1)
    for module in (runner, teams):
        monkeypatch.setattr(module, "jax", machine)


@pytest.mark.parametrize(
    ("backend", "is_small", "sizes"),
    [("cpu", True, [1] * 10), ("gpu", False, [1] * 10), ("gpu", True, [2, 6, 2])],
)
def test_only_small_runs_on_an_accelerator_train_side_by_side_unasked(
    training, monkeypatch, tmp_path, backend, is_small, sizes
):
    one_device(monkeypatch, backend)
    training.is_small = is_small
    assert main([*tiny_flags(**TUNING), f"--workdir={tmp_path}"]) == 0
    assert training.teams == sizes


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_run_that_fails_while_the_next_trains_is_the_one_named(
    training, monkeypatch, tmp_path, backend
):
    one_device(monkeypatch, backend)
    failing = ["erm-hmlp-mlp-seed0", "lff-hmlp-mlp-seed1"]
    training.late_errors = dict.fromkeys(failing, RuntimeError("no room"))
    flags = tiny_flags(sweep__method="erm,lff", sweep__seed="0,1")
    assert main([*flags, f"--workdir={tmp_path}"]) == 1
    summary = read_results(tmp_path)
    assert (summary["failed"], [row["seeds"] for row in summary["rows"]]) == (failing, [[1], [0]])


@pytest.mark.slow
@pytest.mark.device
def test_seeds_and_settings_side_by_side_learn_what_they_learn_in_turn(tmp_path, capsys):
    settings = "default; lff.q=0.3 optimizer.learning_rate=0.003"
    flags = tiny_flags("method=lff", sweep__seed="0,1", sweep__settings=settings, train__steps=20)
    found = []
    for size in (1, 4):
        folder = tmp_path / str(size)
        assert main([*flags, f"--config.train.parallel_seeds={size}", f"--workdir={folder}"]) == 0
        assert ("[2/4]" in capsys.readouterr().err) == (size == 1)
        files = sorted(folder.glob("*/predictions.npz"))
        found.append(np.stack([np.load(file)["test_probabilities"] for file in files]))
    np.testing.assert_allclose(*found, atol=2e-3)
    assert all(np.abs(a - b).max() > 0.05 for a, b in itertools.combinations(found[0], 2))
