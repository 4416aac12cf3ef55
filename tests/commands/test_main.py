"""What a run leaves in its folder, and what later commands make of it."""

import contextlib
import io
import json
import re
import shutil
import struct
import subprocess
import sys
import types

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

import rdbench_jax
from rdbench_jax import stress
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.main import main
from rdbench_jax.report.contest import Contest
from rdbench_jax.report.differences import Scored
from rdbench_jax.runs.finding import find_runs
from rdbench_jax.runs.folder import Folder
from rdbench_jax.trained import load_model
from rdbench_jax.training.step import Step
from tests.fake_data import edit, write_celeba
from tests.full_disk import files_limited_to
from tests.tiny_runs import (
    ROOT,
    contents,
    read_log,
    read_results,
    saved_steps,
    tiny_config,
    tiny_flags,
)

SETTINGS = {"stress__enabled": True, "train__selection": "val_worst_group"}
FLAGS = tiny_flags("method=lff+did", **SETTINGS)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    assert main([*FLAGS, f"--workdir={workdir}"]) == 0
    return workdir


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_results_logs_and_checkpoints_have_the_documented_form(finished):
    results, log = read_results(finished), read_log(finished)
    assert results["format_version"] == 1
    assert results["versions"] == {"rdbench_jax": rdbench_jax.__version__, "jax": jax.__version__}
    assert json.loads((finished / "config.json").read_text())["versions"] == [results["versions"]]
    assert results["group_labels_used"] == ["selection"]
    assert {"worst_group_accuracy", "probe_accuracy"} < results["stress"].keys()
    for section in ("test", "stress"):
        for name, value in results[section].items():
            low, high = results["intervals"][section][name]
            assert 0 <= low <= value <= high <= 1
    assert sum(group["count"] for group in results["groups"]["test"]) == 3970
    assert [record["step"] for record in log] == [10, 20, 30, 40]
    assert all(0 < log[0][f"train/weight_{k}"] < 1 for k in ("aligned", "conflicting", "neutral"))
    (chosen,) = (record for record in log if record["step"] == results["selection"]["step"])
    assert chosen["validation/accuracy"] == results["validation"]["accuracy"]
    assert chosen["monitor/backbone/w_ibmi"] == results["geometry"]["backbone"]["w_ibmi"]
    assert saved_steps(finished) == [30, 40]
    (events,) = finished.glob("tensorboard/events.*")
    content, found = io.BytesIO(events.read_bytes()), []
    while header := content.read(8):
        assert content.read(4) == struct.pack("<I", masked_crc32c(header))
        record = content.read(*struct.unpack("<Q", header))
        assert content.read(4) == struct.pack("<I", masked_crc32c(record))
        found.append(Event.FromString(record))
    assert found.pop(0).file_version == "brain.Event:2"
    for event, line in zip(found, read_log(finished), strict=True):
        read = {value.tag: value.simple_value for value in event.summary.value}
        logged = {name: value for name, value in line.items() if value is not None}
        assert {"step": event.step, **read} == pytest.approx(logged)


def test_a_finished_run_prints_its_result_without_training(finished, capsys, monkeypatch):
    before = contents(finished)
    monkeypatch.delattr(Step, "advance")
    assert main([*FLAGS, f"--workdir={finished}"]) == 0
    assert f"{100 * read_results(finished)['test']['accuracy']:.1f} [" in capsys.readouterr().out
    assert contents(finished) == before


def test_another_configs_folder_is_refused_untouched(finished, capsys):
    before = contents(finished)
    assert main([*FLAGS, "--config.seed=1", "--config.lff.q=0.5", f"--workdir={finished}"]) == 1
    assert "  lff.q: 0.0 there, 0.5 here\n  seed: 0 there, 1 here\n" in capsys.readouterr().err
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda run: (run / "config.json").unlink(), "no config.json"),
        (lambda run: edit(run / "results.json", lambda text: text[:99]), "truncated"),
        (lambda run: (run / "results.json").write_text('{"format_version": 2}'), "newer format"),
    ],
)
def test_a_folder_that_cannot_be_read_is_refused_untouched(finished, capsys, damage, expected):
    damage(finished)
    before = contents(finished)
    assert main([*FLAGS, f"--workdir={finished}"]) == 1
    assert expected in capsys.readouterr().err
    assert contents(finished) == before


def truncate(checkpoint):
    for path in checkpoint.rglob("d/*"):
        edit(path, lambda content: content[:50])


def change_one_byte(checkpoint):
    largest = max(checkpoint.rglob("d/*"), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)


@pytest.mark.slow
@pytest.mark.parametrize("damage", [truncate, change_one_byte])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(original, finished, capsys, damage):
    (finished / "results.json").unlink()
    damage(finished / "checkpoints" / "40")
    edit(finished / "metrics.jsonl", lambda content: content[:-20])
    assert main([*FLAGS, "--config.train.checkpoint_every=7", f"--workdir={finished}"]) == 0
    message = capsys.readouterr().err
    assert "checkpoints/40 is truncated or damaged" in message
    assert "goes on from step 30" in message
    assert (finished / "damaged-checkpoint-40").is_dir()
    assert (read_results(finished), read_log(finished)) == (
        read_results(original),
        read_log(original),
    )


def test_two_damaged_checkpoints_are_refused_untouched_and_never_predict(finished, capsys):
    for step in ("30", "40"):
        change_one_byte(finished / "checkpoints" / step)
    with pytest.raises(UserError, match="checkpoints/40 is truncated or damaged"):
        load_model(finished).predict("test")
    (finished / "results.json").unlink()
    before = contents(finished / "checkpoints")
    assert main([*FLAGS, f"--workdir={finished}"]) == 1
    assert "no other to go on from" in capsys.readouterr().err
    assert contents(finished / "checkpoints") == before


@pytest.mark.slow
@pytest.mark.parametrize("is_brief", [True, False])
def test_a_full_disk_is_outlasted_or_named(original, finished, capsys, monkeypatch, is_brief):
    (finished / "results.json").unlink()
    shutil.rmtree(finished / "checkpoints" / "40")
    with contextlib.ExitStack() as full_disk:
        advance = Step.advance

        def advance_and_fill_the_disk(*arguments):
            advanced = jax.block_until_ready(advance(*arguments))
            # The log fits, or doesn't, and the checkpoint never does.
            full_disk.enter_context(files_limited_to(100 if is_brief else 50_000))
            monkeypatch.setattr(Step, "advance", advance)
            return advanced

        monkeypatch.setattr(Step, "advance", advance_and_fill_the_disk)
        clock = types.SimpleNamespace(sleep=lambda _: is_brief and full_disk.close())
        monkeypatch.setattr("rdbench_jax.runs.checkpoints.time", clock)
        status = main([*FLAGS, f"--workdir={finished}"])
    message = capsys.readouterr().err
    assert "Step 40 couldn't be saved" in message
    assert "Traceback" not in message
    assert status == (not is_brief)
    if status:
        assert "of step 30, is kept" in message
        assert main([*FLAGS, f"--workdir={finished}"]) == 0
    assert read_results(finished) == read_results(original)
    assert read_log(finished) == read_log(original)


def test_training_goes_on_during_a_save_and_a_failed_one_is_repeated(tmp_path, capsys, monkeypatch):
    steps, steps_at_failure, advance = [], [], Step.advance
    with contextlib.ExitStack() as full_disk:

        def advance_and_fill_the_disk(step, states, batches, count, wants_stop):
            advanced = jax.block_until_ready(advance(step, states, batches, count, wants_stop))
            steps.append(count)
            if sum(steps) == 10:
                full_disk.enter_context(files_limited_to(50_000))
            return advanced

        def make_room(_):
            steps_at_failure.append(sum(steps))
            full_disk.close()

        monkeypatch.setattr(Step, "advance", advance_and_fill_the_disk)
        monkeypatch.setattr(
            "rdbench_jax.runs.checkpoints.time", types.SimpleNamespace(sleep=make_room)
        )
        flags = tiny_flags("method=erm", train__steps=20, train__eval_every=40)
        assert main([*flags, f"--workdir={tmp_path}"]) == 0
    message = capsys.readouterr().err
    assert "Step 10 couldn't be saved" in message
    assert "Traceback" not in message
    assert (steps_at_failure, saved_steps(tmp_path)) == ([20], [10, 20])


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["_CHECKPOINT_METADATA", "*"])
def test_a_kill_while_an_old_checkpoint_is_deleted_does_no_harm(original, finished, lost):
    (finished / "results.json").unlink()
    remains = shutil.copytree(finished / "checkpoints" / "30", finished / "checkpoints" / "20")
    files = [path for path in remains.rglob(lost) if path.is_file()]
    assert files
    for path in files:
        path.unlink()
    assert main([*FLAGS, f"--workdir={finished}"]) == 0
    assert read_results(finished) == read_results(original)


def test_the_stored_predictions_give_every_test_figure_again(original):
    scored, results = Scored(Folder(original).stored()), read_results(original)
    for section in ("test", "stress", "balanced_head", "stress_by_c"):
        again = {name: scored.rescored(f"{section}.{name}").value for name in results[section]}
        assert again == pytest.approx(results[section], abs=1e-6)
    arrays = np.load(original / "predictions.npz")
    probabilities, labels = arrays["test_probabilities"], arrays["test_labels"]
    assert len(arrays["test_attributes"]) == 3970 == 10 * len(set(arrays["test_sources"]))
    expected = roc_auc_score(labels, probabilities, multi_class="ovr")
    assert results["probabilities"]["auroc"] == pytest.approx(expected, abs=1e-4)


def test_an_older_run_gets_its_predictions_without_training(finished, monkeypatch):
    path = finished / "predictions.npz"
    expected = dict(np.load(path))
    path.unlink()
    before, flags = contents(finished), [f"--workdir={finished.parent}", "--predictions"]
    monkeypatch.delattr(Step, "init")
    assert stress.main([*flags, "--config.stress.inverse_l2=0.1"]) == 1
    assert stress.main(flags) == 0
    np.testing.assert_equal(dict(np.load(path)), expected)
    assert {name: file for name, file in contents(finished).items() if name != path} == before


def test_the_stress_test_alone_repeats_the_runs_own(finished, capsys):
    results = read_results(finished)
    assert stress.main([f"--workdir={finished}"]) == 0
    text = capsys.readouterr().out
    assert "Fresh biased head" in text
    (main_row,) = (line for line in text.splitlines() if line.startswith("C = 1 (main)"))
    assert f"{100 * results['stress']['shortcut_gap']:.1f} [" in main_row.split("  ")[-1]
    assert "C = 0.0001" in text
    assert json.loads((finished / "stress.json").read_text())["stress"] == results["stress"]
    np.testing.assert_equal(*(dict(np.load(path)) for path in finished.glob("*predictions.npz")))
    assert read_results(finished) == results
    assert stress.main([f"--workdir={finished}", "--config.seed=1"]) == 1
    assert stress.main([f"--workdir={finished / 'nowhere'}"]) == 1
    assert "holds no finished run" in capsys.readouterr().err


def test_a_diverging_run_stops_and_keeps_its_last_good_checkpoint(tmp_path, capsys):
    explosive = {"optimizer__name": "sgd", "optimizer__learning_rate": 1e4}
    flags = tiny_flags("method=erm", **explosive, train__checkpoint_every=1)
    assert main([*flags, f"--workdir={tmp_path}"]) == 1
    message = capsys.readouterr().err
    last = saved_steps(tmp_path)[-1]
    assert f"non-finite at step {last + 1}" in message
    assert f"checkpoint, of step {last}, is kept" in message
    assert not (tmp_path / "results.json").exists()


@pytest.mark.slow
def test_the_step_is_compiled_once_and_nothing_after_the_first_validation(tmp_path, caplog):
    def compilations(steps):
        caplog.clear()
        with jax.log_compiles():
            run_experiment(tiny_config("method=erm", train__steps=steps), tmp_path / str(steps))
        return [line.split()[1] for line in caplog.messages if line.startswith("Compiling")]

    compilations(20)  # Evaluation's programs are shared between runs.
    short, long = compilations(21), compilations(93)
    assert short == long
    assert sum("_fun" in name or "dispatch" in name for name in long) == 1


@pytest.mark.slow
def test_photographs_train_alike_streamed_or_in_memory_but_not_on_other_files(tmp_path, capsys):
    write_celeba(tmp_path / "celeba")
    write_celeba(tmp_path / "other" / "celeba", size=100)
    shutil.copytree(tmp_path / "celeba", tmp_path / "moved" / "celeba")
    fields = "data.image_size=16 train.steps=30 train.batch_size=16 train.eval_batch_size=16"
    flags = ["--config=celeba_bfr:scale=small", *(f"--config.{field}" for field in fields.split())]

    def run(name, data, *more):
        return main([*flags, f"--config.data.dir={data}", f"--workdir={tmp_path / name}", *more])

    assert run("a", tmp_path) == run("b", tmp_path, "--config.data.memory_limit_mb=0") == 0
    assert read_results(tmp_path / "a") == read_results(tmp_path / "b")
    assert read_results(tmp_path / "a")["balanced_head"]["accuracy"] > 0.9
    assert run("a", tmp_path / "moved") == 0
    assert run("a", tmp_path / "other") == 1
    assert "a run on other data" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "celeba")
    assert run("a", tmp_path) == 0
    write_celeba(tmp_path / "celeba", size=100)
    assert run("a", tmp_path) == 1


@pytest.mark.slow
def test_a_sweep_of_seeds_under_vmap_resumes_when_one_lags(tmp_path, capsys):
    sweep = tiny_flags("method=erm", sweep__seed="3,4", train__parallel_seeds=2)
    assert main([*sweep, f"--workdir={tmp_path}"]) == 0
    table, summary = capsys.readouterr().out, read_results(tmp_path)
    first, second = (tmp_path / name for name in summary["rows"][0]["folders"])
    accuracies = [read_results(folder)["test"]["accuracy"] for folder in (first, second)]
    assert accuracies[0] != accuracies[1]
    assert "1 of 10 colours biased at 0.95" in table
    assert f"{50 * sum(accuracies):.1f} ±" in table

    (second / "results.json").unlink()
    shutil.rmtree(second / "checkpoints" / "40")
    assert main([*sweep, f"--workdir={tmp_path}"]) == 0
    output = capsys.readouterr()
    assert "Resuming from step 30" in output.err
    assert (output.out, read_results(tmp_path)) == (table, summary)


@pytest.mark.slow
def test_a_run_that_ends_below_erm_says_so_and_keeps_the_note(tmp_path, capsys):
    # So strong a pull drowns the class's gradient.
    flags = tiny_flags("method=erm+bfr", bfr__weight=1e4, train__sampler="group_balanced")
    command = [*flags, f"--workdir={tmp_path}"]
    assert main(command) == 0
    assert "--config.train.compare_with_erm" in capsys.readouterr().err
    assert not (tmp_path / "erm").exists()

    outdated = read_results(tmp_path) | {"notes": ["erm+bfr ends below ERM by another measure."]}
    Folder(tmp_path).write("results.json", outdated)
    for _ in range(2):
        assert main([*command, "--config.train.compare_with_erm"]) == 0
    own, erm = read_results(tmp_path), read_results(tmp_path / "erm")
    assert (erm["run"]["method"], erm["group_labels_used"]) == ("erm", [])
    behind = 100 * (erm["test"]["balanced_accuracy"] - own["test"]["balanced_accuracy"])
    (note,) = (note for note in own["notes"] if "below ERM" in note)
    assert f"by {behind:.1f} points on the mean over groups" in note
    assert note in capsys.readouterr().out
    ahead = Contest.against_erm(Folder(tmp_path / "erm").stored(), Folder(tmp_path).stored())
    assert f"{behind:+.1f} [" in ahead.table().terminal()
    assert not ahead.shortfall()
    assert [len(find_runs([tmp_path], with_erm).runs) for with_erm in (False, True)] == [1, 2]


@pytest.mark.parametrize(("flag", "status"), [("--help", 0), ("--config=nope", 1), ("--typo", 2)])
def test_help_and_the_first_refusals_import_no_jax(flag, status):
    command = [sys.executable, "-X", "importtime", "-m", "rdbench_jax.main", flag]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "quickstart" in done.stdout + done.stderr) == (status, True)
    assert {"absl", "jax", "numpy"} & set(re.findall(r"\| +(\w+)", done.stderr)) == {"absl"}
