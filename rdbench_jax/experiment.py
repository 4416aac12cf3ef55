"""One run: a config goes in, results come out."""

import contextlib
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from rdbench_jax.configuration.checks import check_config
from rdbench_jax.configuration.fields import flatten
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.data.sampling import SAMPLERS_THAT_READ_GROUPS
from rdbench_jax.diagnostics.description import describe_data
from rdbench_jax.diagnostics.inspector import Inspector
from rdbench_jax.errors import UserError
from rdbench_jax.report.run import format_bias
from rdbench_jax.training import devices
from rdbench_jax.training.loop import train
from rdbench_jax.training.record import Run
from rdbench_jax.training.selection import RULES, Selected
from rdbench_jax.training.step import Trainer
from rdbench_jax.workdir import Workdir

__all__ = ["run_experiment"]

_log = logging.getLogger(__name__)


class Experiment:
    """A run that is ready to start. Making one finds every mistake that the user can have made."""

    def __init__(
        self, config: ConfigDict, dataset: Dataset, trainer: Trainer | None = None
    ) -> None:
        self.config, self.dataset = config, dataset
        self.trainer = trainer or Trainer(config, dataset)
        self.inspector = Inspector(config, self.trainer, dataset)

    def assess(self, selected: Selected, with_stress_test: bool) -> dict[str, Any]:
        config = self.config
        uses_groups = {
            "training": self.trainer.stage.reads_attributes
            or config.train.sampler in SAMPLERS_THAT_READ_GROUPS,
            "selection": RULES[config.train.selection].reads_groups,
        }
        run = {key: config[key] for key in ("method", "bias", "model", "scale", "seed")}
        return {
            "run": {"data": config.data.name, "task": self.dataset.task, **run},
            "selection": {"rule": config.train.selection, "step": int(selected.step)},
            "group_labels_used": [use for use, used in uses_groups.items() if used],
            **self.inspector.assess(selected.variables, with_stress_test),
            "data": describe_data(self.dataset),
        }


def run_together(
    experiments: Sequence[Experiment], workdirs: Sequence[Workdir], later_steps: int = 0
) -> list[dict[str, Any]]:
    """Trains and assesses experiments that differ only in their seed."""
    pairs = list(zip(experiments, workdirs, strict=True))
    with contextlib.ExitStack() as stack:
        for experiment, workdir in pairs:
            stack.enter_context(workdir.claim(experiment.config, experiment.dataset.fingerprint))
        runs = [Run(e.config, e.dataset, e.inspector.validate, w.path) for e, w in pairs]
        chosen = train(experiments[0].trainer, runs, later_steps)
        return [
            workdir.write_results(experiment.assess(selected, experiment.config.stress.enabled))
            for (experiment, workdir), selected in zip(pairs, chosen, strict=True)
        ]


def finished_results(
    config: ConfigDict, workdir: Workdir, datasets: DatasetCache
) -> dict[str, Any] | None:
    """The results if the folder holds this run, finished. Refuses any other run's folder."""
    workdir.check(config)
    results = workdir.results()
    if results:
        try:
            fingerprint = datasets.load(config).fingerprint
        except UserError:
            # Results can be read where the data is absent.
            fingerprint = None
        workdir.check(config, fingerprint)
    return results


def announce(config: ConfigDict, workdir: Workdir) -> None:
    _log.info(f"Training on {devices.describe()}; writing to {workdir.path}")
    if config.scale == "full" and jax.default_backend() == "cpu" and config.model != "mlp":
        _log.warning(
            "Note: the full recipe of a convolutional network takes hours or days on a CPU. "
            "With scale=small (--config=NAME:scale=small) a run takes minutes."
        )


def run_experiment(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Runs a config in a folder, or resumes it there, and returns what `results.json` holds."""
    check_config(config)
    if any(flatten(config.sweep).values()):
        raise UserError("This config declares a sweep. Run it with python -m rdbench_jax.main.")
    folder, datasets = Workdir(workdir), DatasetCache()
    if results := finished_results(config, folder, datasets):
        _log.info(f"{workdir} holds this run, finished.")
        return results
    devices.check_batch_size(config.train.batch_size)
    announce(config, folder)
    experiment = Experiment(config, datasets.load(config))
    _log.info(f"\n{format_bias(describe_data(experiment.dataset))}\n")
    return run_together([experiment], [folder])[0]
