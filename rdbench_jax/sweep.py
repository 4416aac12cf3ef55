"""Many runs from one config, each in a subfolder."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.data import DatasetCache
from rdbench_jax.experiment import Experiment, announce, finished_results
from rdbench_jax.report.sweep import pool_seeds
from rdbench_jax.training import devices
from rdbench_jax.training.step import Trainer
from rdbench_jax.workdir import Workdir

_log = logging.getLogger(__name__)


def _setting(member: ConfigDict) -> str:
    return f"{member.method}-{member.bias}-{member.model}"


def run_sweep(config: ConfigDict, members: Sequence[ConfigDict], path: Path) -> dict[str, Any]:
    """Runs the members that aren't finished, and returns what the sweep's `results.json` holds."""
    workdir, datasets = Workdir(path), DatasetCache()
    workdir.check(config)
    configs = {f"{_setting(member)}-seed{member.seed}": member for member in members}
    results = {
        name: finished_results(member, Workdir(path / name), datasets)
        for name, member in configs.items()
    }
    pending = [name for name in configs if results[name] is None]
    if not pending and (summary := workdir.results()):
        _log.info(f"{path} holds this sweep, finished.")
        return summary

    announce(config, path)
    # Every setting is prepared before the first trains, so that a mistake costs no time.
    trainers: dict[str, Trainer] = {}
    for member in map(configs.__getitem__, pending):
        if _setting(member) not in trainers:
            devices.check_batch_size(member.train.batch_size)
            trainers[_setting(member)] = Experiment(member, datasets.load(member)).trainer
    # The fingerprint keeps a resumed sweep from pooling runs on different data.
    with workdir.claim(config, datasets.load(members[0]).fingerprint):
        for index, name in enumerate(pending):
            member = configs[name]
            experiment = Experiment(member, datasets.load(member), trainers[_setting(member)])
            later_steps = sum(configs[later].train.steps for later in pending[index + 1 :])
            results[name] = experiment.run(Workdir(path / name), later_steps)
        finished = {name: result for name, result in results.items() if result}
        return workdir.write_results({"rows": pool_seeds(finished)})
