"""A sweep that grows or shrinks in its folder. Nothing trains, and the figures are made up."""

import json
import shlex

import pytest

from rdbench_jax.errors import Preempted
from rdbench_jax.main import main
from rdbench_jax.report.__main__ import main as report
from rdbench_jax.sweep import runner
from tests.tiny_runs import contents, read_results, tiny_flags

SEARCH = {"sweep__method": "erm,lff", "sweep__seed": "0,1", "sweep__rule": "val_accuracy"}
LFF = ["lff-hmlp-mlp-seed0", "lff-hmlp-mlp-seed1"]


@pytest.fixture
def sweep(training, tmp_path):
    """Runs a command, and returns the folders that it trained."""

    def run(*more, options="", folder="grown", status=0, **fields):
        training.runs = []
        command = [*tiny_flags(options, **fields), *more, f"--workdir={tmp_path / folder}"]
        assert main(command) == status
        return sorted(training.runs)

    return run


def reported(runs):
    return [name for name in runs if not name.endswith("seed1000")]


def test_more_seeds_methods_and_settings_train_only_what_is_new(sweep, tmp_path):
    sweep(options="method=lff", sweep__seed="0,1", train__parallel_seeds=4)
    larger = {"sweep__method": "erm,lff", "sweep__seed": "2,0,1", "train__parallel_seeds": 4}
    assert sweep(**larger) == [*(f"erm-hmlp-mlp-seed{n}" for n in "012"), "lff-hmlp-mlp-seed2"]
    larger["sweep__settings"] = "default; lff.q=0.5"
    assert sweep(**larger) == [f"lff-hmlp-mlp-lff.q=0.5-seed{n}" for n in "012"]
    sweep(folder="at once", **larger)
    assert read_results(tmp_path / "grown") == read_results(tmp_path / "at once")


def test_more_benchmarks_train_only_what_is_new(sweep, capsys):
    sweep(sweep__benchmark="digits_did:bias=hmlp")
    both = "digits_did:bias=lmlp,digits_did:bias=hmlp"
    assert sweep(sweep__benchmark=both) == ["digits_did-lff+did-lmlp-mlp-seed0"]
    assert sweep(sweep__seed="0,1", status=1) == []
    assert "sweep.benchmark" in capsys.readouterr().err.partition("Error")[2]


@pytest.mark.slow
def test_more_trials_replace_only_the_runs_whose_winner_changes(sweep, tmp_path, capsys):
    grown = tmp_path / "grown"
    sweep(sweep__trials=1, **SEARCH)
    first, old = read_results(grown), read_results(grown / LFF[0])
    runs = sweep(sweep__trials=6, **SEARCH)
    assert (len(runs), reported(runs)) == (2 * 5 + 2, LFF)
    assert read_results(grown / "superseded" / LFF[0] / "1") == old
    sweep(folder="at once", sweep__trials=6, **SEARCH)
    assert read_results(grown) == read_results(tmp_path / "at once")
    capsys.readouterr()
    assert report([str(grown)]) == 0
    text = capsys.readouterr().out
    assert "Every method had 6 trials" in text
    assert text.count("\nlff ") == 1

    # Going back trains nothing, and neither does going forward again.
    assert sweep(sweep__trials=1, **SEARCH) == []
    assert read_results(grown) == first
    assert sweep(sweep__trials=6, **SEARCH) == []
    assert read_results(grown) == read_results(tmp_path / "at once")


def test_more_tuning_seeds_reuse_the_trials(sweep, tmp_path):
    sweep(sweep__trials=2, **SEARCH)
    runs = sweep(sweep__trials=2, sweep__tuning_seed="1000,7", **SEARCH)
    assert [name[-5:] for name in runs] == ["seed7"] * 4
    assert read_results(tmp_path / "grown")["rows"][0]["tuning_seeds"] == [7, 1000]


def test_a_search_may_begin_and_end_in_a_plain_sweeps_folder(sweep, tmp_path):
    plain = SEARCH | {"sweep__rule": ""}
    sweep(**plain)
    before = read_results(tmp_path / "grown")
    assert len(reported(sweep(sweep__trials=2, **SEARCH))) == 4
    assert sweep(**plain) == []
    assert read_results(tmp_path / "grown") == before


def test_a_smaller_sweep_leaves_runs_out_and_deletes_none(sweep, tmp_path, capsys):
    sweep(sweep__method="erm,lff", sweep__seed="0,1")
    kept = contents(tmp_path / "grown" / LFF[1])
    assert sweep(sweep__method="erm", sweep__seed="0,1") == []
    assert sweep(sweep__method="erm", sweep__seed="0") == []
    capsys.readouterr()
    assert report([str(tmp_path / "grown")]) == 0
    table, _, note = capsys.readouterr().out.partition("No longer in their sweep")
    assert ("lff" in table, LFF[1] in note) == (False, True)
    assert sweep(sweep__method="erm,lff", sweep__seed="0,1") == []
    assert contents(tmp_path / "grown" / LFF[1]) == kept
    assert [row["seeds"] for row in read_results(tmp_path / "grown")["rows"]] == [[0, 1]] * 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lff__decay": 0.5}, "lff.decay: 0.7 there, 0.5 here"),
        ({"sweep__rule": "val_worst_class"}, "sweep.rule: val_accuracy there"),
        ({"sweep__search_seed": 1}, "sweep.search_seed: 0 there"),
        ({"train__steps": 20}, "train.steps: 40 there, 20 here"),
        ({"sweep__settings": "default; train.batch_size=30"}, "doesn't divide"),
    ],
)
def test_any_other_change_is_refused_and_changes_nothing(sweep, tmp_path, capsys, change, cause):
    sweep(sweep__trials=1, **SEARCH)
    before = {path: content for path, (content, _) in contents(tmp_path).items()}
    assert sweep(status=1, sweep__trials=2, **SEARCH | change) == []
    message = capsys.readouterr().err.partition("Error")[2]
    assert cause in message
    assert "sweep.trials:" not in message
    assert {path: content for path, (content, _) in contents(tmp_path).items()} == before


@pytest.mark.slow
def test_interrupted_growth_resumes_and_shards_wait_for_each_other(
    sweep, tmp_path, capsys, monkeypatch
):
    sweep(folder="at once", sweep__trials=6, **SEARCH)
    sweep(sweep__trials=1, **SEARCH)
    capsys.readouterr()
    sweep("--shard=0/2", sweep__trials=6, **SEARCH)
    assert not capsys.readouterr().out
    assert not (tmp_path / "grown" / "results.json").exists()

    train = runner.train

    def stop_at_the_last_run(runs, steps, later_steps):
        if runs[0].folder.path.name == LFF[1]:
            raise Preempted(1)
        return train(runs, steps, later_steps)

    with monkeypatch.context() as patch:
        patch.setattr(runner, "train", stop_at_the_last_run)
        sweep("--shard=1/2", status=143, sweep__trials=6, **SEARCH)
    assert sweep("--shard=1/2", sweep__trials=6, **SEARCH) == LFF[1:]
    assert read_results(tmp_path / "grown") == read_results(tmp_path / "at once")


def test_a_new_trial_that_fails_keeps_the_old_winner_out_of_the_table(sweep, training, tmp_path):
    sweep(sweep__trials=1, **SEARCH)
    new = sweep(folder="at once", sweep__trials=2, **SEARCH)[0]
    training.errors[new] = MemoryError()
    sweep(status=1, sweep__trials=2, **SEARCH)
    assert [row["method"] for row in read_results(tmp_path / "grown")["rows"]] == ["lff"]
    training.errors.clear()
    assert sweep(sweep__trials=2, **SEARCH) == [new]
    assert read_results(tmp_path / "grown") == read_results(tmp_path / "at once")
    assert not list(tmp_path.rglob("failure.json"))


def test_a_grid_from_before_trials_were_counted_stays_as_it_is_and_grows(sweep, tmp_path):
    grid = SEARCH | {"sweep__candidates": "lff.q=0.3,0.5", "sweep__tuning_seed": "1000"}
    sweep(**grid)
    for path in tmp_path.rglob("config.json"):
        config = json.loads(path.read_text())
        for name in ("trials", "searched", "search_seed"):
            del config["sweep"][name]
        path.write_text(json.dumps(config))
    before = contents(tmp_path)
    assert (sweep(**grid), contents(tmp_path)) == ([], before)
    assert sweep(**grid | {"sweep__seed": "0,1,2"}) == ["erm-hmlp-mlp-seed2", "lff-hmlp-mlp-seed2"]
    assert len(sweep(**grid | {"sweep__candidates": "lff.q=0.3,0.5,0.9"})) == 1
    assert [row["trials"] for row in read_results(tmp_path / "grown")["rows"]] == [1, 3]


def test_a_search_that_would_draw_other_values_is_refused(sweep, tmp_path, capsys):
    search = SEARCH | {"sweep__trials": 3}
    sweep(optimizer__learning_rate=0.001, **search)  # the recipe's own value
    before = contents(tmp_path / "grown")
    assert sweep(status=1, **search) == []
    assert "It searched lff.q." in capsys.readouterr().err
    assert contents(tmp_path / "grown") == before

    sweep(optimizer__learning_rate=0.001, status=1, **search | {"sweep__rule": "val_worst_class"})
    advised = shlex.split(capsys.readouterr().err.splitlines()[-1])[3:]
    assert not [flag for flag in advised if "searched" in flag]
    assert main(advised) == 0
    assert "holds this sweep, finished" in capsys.readouterr().err


def test_a_long_search_frees_its_programs_as_it_goes(sweep, training, monkeypatch):
    monkeypatch.setattr(runner, "_MOST_RELEASED", 3)
    sweep(sweep__trials=4, **SEARCH)
    assert (training.compiled, len(training.freed_at)) == (8 + 2, 3)
