import weakref
from types import SimpleNamespace

import pytest

from rdbench_jax._platform import devices
from rdbench_jax.runs.provenance import Digests
from rdbench_jax.sweep import runner
from tests.report.fakes import fake_results


class Step:
    networks, settings = None, SimpleNamespace(steps=40)


@pytest.fixture
def training(monkeypatch):
    """Test accuracy rises with lff.q, but validation accuracy is best at 0.5."""
    record = SimpleNamespace(runs=[], errors={}, compiled=0, held=weakref.WeakSet(), most_held=0)

    def run(config, dataset, folder, networks=None, shared=None):
        parts = {"config": config, "dataset": dataset, "folder": folder, "networks": networks}
        return SimpleNamespace(**parts, describe=str, rehearse=str, is_small=record.is_small)

    def build_steps(config, networks):
        devices.check_batch_size(config.train.batch_size)
        record.compiled += 1
        record.held.add(step := Step())
        record.most_held = max(record.most_held, len(record.held))
        return [step]

    def train(runs, steps, later_steps):
        record.teams.append(len(runs))
        for run in runs:
            record.runs.append(run.folder.path.name)
            with run.folder.claim(run.config, Digests.of(run.config, run.dataset)):
                if error := record.errors.get(run.folder.path.name):
                    raise error
        return lambda: list(map(finish, runs))

    def finish(run):
        if error := record.late_errors.get(run.folder.path.name):
            raise error
        q, seed = run.config.lff.q, run.config.seed
        run.folder.write(
            "results.json", fake_results(run.config, q + seed / 1000, 1 - abs(q - 0.5))
        )

    record.freed_at, record.teams, record.late_errors, record.is_small = [], [], {}, True
    monkeypatch.setattr(devices, "forget_programs", lambda: record.freed_at.append(record.compiled))
    monkeypatch.setattr(runner, "Run", run)
    monkeypatch.setattr(runner, "build_steps", build_steps)
    monkeypatch.setattr(runner, "train", train)
    return record
