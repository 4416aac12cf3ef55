"""Real processes, really killed."""

import signal
import time

import pytest

from rdbench_jax.main import main
from tests.tiny_runs import contents, read_log, read_results, saved_steps, start_main, tiny_flags

pytestmark = pytest.mark.slow

FLAGS = tiny_flags("method=lff+did+bfr", train__steps=300, train__selection="val_accuracy")


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


@pytest.fixture
def start():
    processes = []

    def launch(workdir, *flags):
        processes.append(start_main([*FLAGS, *flags], workdir))
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()


def test_a_run_that_is_killed_again_and_again_ends_as_an_undisturbed_one(tmp_path, start, capsys):
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    process = start(calm, "--config.train.checkpoint_every=300")
    expected, _ = process.communicate()
    assert process.returncode == 0

    process = start(killed)
    wait_until(lambda: saved_steps(killed) and any(killed.glob("checkpoints/*tmp*")), process)
    # While it is frozen in the middle of a save, its folder is refused to others.
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    before = contents(killed)
    assert main([*FLAGS, f"--workdir={killed}"]) == 1
    assert "in use by another process" in capsys.readouterr().err
    assert contents(killed) == before
    process.kill()
    process.wait()

    process, lines = start(killed, "--config.train.checkpoint_every=1000"), len(read_log(killed))
    wait_until(lambda: (killed / "metrics.jsonl").read_text().count("\n") > lines + 1, process)
    process.terminate()
    _, message = process.communicate()
    assert process.returncode == 143
    assert f"saved at step {saved_steps(killed)[-1]}." in message
    assert 10 * lines < saved_steps(killed)[-1] < 300

    output, message = start(killed, "--config.train.checkpoint_every=100").communicate()
    assert "Resuming from step" in message
    assert output.replace(str(killed), str(calm)) == expected
    assert (read_results(killed), read_log(killed)) == (read_results(calm), read_log(calm))
