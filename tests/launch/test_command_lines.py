import shlex
import shutil
import subprocess
import sysconfig

import pytest

from tests.launch.machine import AWKWARD, REPOSITORY, RUN

SLICE = ["pod", "--zone=us-central2-b"]
TYPE = "--accelerator-type=v4-16"
# A valid command line for each script, and a word of the command that it is there to run.
VALID = {
    "slurm.sh": (["--nodes=2", "--", *RUN], "sbatch"),
    "tpu_create.sh": ([*SLICE, TYPE], "create"),
    "tpu_delete.sh": (SLICE, "delete"),
    "tpu_install.sh": (SLICE, "scp"),
    "tpu_logs.sh": (SLICE, "logs.sh"),
    "tpu_resume.sh": ([*SLICE, TYPE, "--", *RUN], "start.sh"),
    "tpu_run.sh": ([*SLICE, "--", *RUN], "start.sh"),
    "tpu_status.sh": (SLICE, "status.sh"),
    "tpu_stop.sh": (SLICE, "stop.sh"),
}
SCRIPTS = sorted(path.name for path in REPOSITORY.glob("launch/*.sh") if path.name != "common.sh")


@pytest.mark.parametrize("script", SCRIPTS)
def test_help_and_dry_run_do_nothing(machine, script):
    arguments, word = VALID[script]
    text = machine.run(script, "--help").stdout
    assert f"usage: {script}" in text
    assert "--dry-run" in text
    assert word in machine.run(script, "--dry-run", *arguments).stdout
    assert machine.calls() == []
    assert list(machine.root.glob("tmp/*")) == []


def test_a_dry_run_prints_the_very_commands(machine):
    arguments = [TYPE, "--spot", f"--create-flag=--description={AWKWARD[2]}"]
    printed = machine.tpu("create", "--dry-run", *arguments).stdout
    machine.tpu("create", *arguments)
    assert [shlex.split(line) for line in printed.splitlines()] == machine.calls()


@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        ("tpu_create.sh", SLICE, "--accelerator-type"),
        ("tpu_create.sh", ["pod", TYPE], "--zone"),
        ("tpu_create.sh", ["pod", "--zone", "us-central2-b"], "--option=VALUE"),
        ("tpu_create.sh", [*SLICE, "--accelerator-type=v9-8"], "--runtime-version"),
        ("tpu_create.sh", [*SLICE, TYPE, "--poll=soon"], "--poll"),
        ("tpu_delete.sh", SLICE[1:], "exactly one slice"),
        ("tpu_delete.sh", [*SLICE, "other"], "exactly one slice"),
        ("tpu_delete.sh", ["pod*", SLICE[1]], "name must be"),
        ("tpu_delete.sh", ["projects/p/locations/z/nodes/pod", SLICE[1]], "name must be"),
        ("tpu_delete.sh", [*SLICE, "--project="], "needs a value"),
        ("tpu_delete.sh", [*SLICE, "--dryrun"], "Unknown option"),
        ("tpu_delete.sh", [*SLICE, "--", "--dry-run"], "Nothing may follow"),
        ("tpu_install.sh", [*SLICE, "--archive=missing.tar.gz"], "no file"),
        ("tpu_logs.sh", [*SLICE, "--lines=1;ls"], "whole number"),
        ("tpu_run.sh", [*SLICE, *RUN], "after a lone --"),
        ("tpu_run.sh", [*SLICE, "--", RUN[0]], "--workdir"),
        ("tpu_run.sh", [*SLICE, "--", RUN[1]], "--config"),
        ("tpu_run.sh", [*SLICE, "--", RUN[0], "--workdir=runs/a"], "gs://"),
        ("tpu_resume.sh", [*SLICE, TYPE, "--env=KEY", "--", *RUN], "KEY=VALUE"),
        ("tpu_resume.sh", [*SLICE, TYPE, "--max-restarts=-1", "--", *RUN], "whole number"),
        ("slurm.sh", ["--", *RUN], "--nodes"),
        ("slurm.sh", ["--nodes=0", "--", *RUN], "positive"),
        ("slurm.sh", ["--nodes=2", "--", RUN[0]], "--workdir"),
        ("slurm.sh", ["--nodes=2", "--gpus-per-node=a100", "--", *RUN], "--gpus-per-node"),
        ("slurm.sh", ["--nodes=2", "--sbatch-flag=mem", "--", *RUN], "one flag"),
        ("slurm.sh", ["--nodes=2", "--python=absent", "--", *RUN], "no Python"),
    ],
)
def test_bad_arguments_stop_before_any_work(machine, script, arguments, message):
    assert message in machine.run(script, *arguments, status=2).stderr
    assert machine.calls() == []


def test_without_the_mock_there_is_no_gcloud(machine):
    (machine.root / "bin/gcloud").unlink()
    assert shutil.which("gcloud", path=machine.env["PATH"]) is None
    assert "gcloud is not on the PATH" in machine.tpu("status", status=1).stderr


def test_shellcheck():
    beside_python = shutil.which("shellcheck", path=sysconfig.get_path("scripts"))
    if not (shellcheck := beside_python or shutil.which("shellcheck")):
        pytest.skip("needs shellcheck")
    scripts = sorted(REPOSITORY.glob("launch/**/*.sh"))
    result = subprocess.run([shellcheck, *scripts], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
