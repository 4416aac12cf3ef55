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
from rdbench_jax.configuration.sweeps import chosen_with_groups
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.diagnostics.description import describe_data
from rdbench_jax.diagnostics.inspector import Inspector
from rdbench_jax.errors import UserError
from rdbench_jax.methods.stage import Guide
from rdbench_jax.report.run import format_bias
from rdbench_jax.training import devices
from rdbench_jax.training.handover import read_guide
from rdbench_jax.training.loop import train
from rdbench_jax.training.record import Run
from rdbench_jax.training.scores import Figures
from rdbench_jax.training.selection import Selected
from rdbench_jax.training.stages import group_label_uses, stage_config
from rdbench_jax.training.step import Trainer
from rdbench_jax.training.update import KINDS
from rdbench_jax.workdir import Workdir

__all__ = ["run_experiment"]

_NOT_HELD_OUT = (
    "The head was fitted on the validation split, with its group labels, so the validation "
    "figures are not held out."
)

_log = logging.getLogger(__name__)


def _mean_marks(guide: Guide, dataset: Dataset) -> Figures:
    """Which kinds of example a guide marked. Like the log, this is kept from the method."""
    kinds = dataset.group_kinds[dataset.train.labels, dataset.train.attributes]
    subsets = {f"marked_{name}": guide.marks[kinds == kind] for name, kind in KINDS.items()}
    return {"marked": float(guide.marks.mean())} | {
        name: float(marks.mean()) if len(marks) and dataset.has_attributes else None
        for name, marks in subsets.items()
    }


class Experiment:
    """A run that is ready to start. Making one finds every mistake that the user can have made."""

    def __init__(
        self, config: ConfigDict, dataset: Dataset, trainer: Trainer | None = None
    ) -> None:
        self.config, self.dataset = config, dataset
        self.trainer = trainer or Trainer(config, dataset)
        self.inspector = Inspector(config, self.trainer, dataset)
        self.validation_held_out = self.trainer.stage.refit is None

    def assess(
        self, selected: Selected, workdir: Workdir, with_stress_test: bool
    ) -> dict[str, Any]:
        """What `results.json` holds."""
        config, stage = self.config, self.trainer.stage
        guide = read_guide(workdir.path) if stage.guide else None
        notes = [guide and guide.warning, not self.validation_held_out and _NOT_HELD_OUT]
        rule = stage_config(config, stage).train.selection
        run = {key: config[key] for key in ("method", "bias", "model", "scale", "seed")}
        return {
            "run": {"data": config.data.name, "task": self.dataset.task, **run, **config.backbone},
            "selection": {"rule": rule, "step": int(selected.step)},
            "group_labels_used": group_label_uses(config, stage, chosen_with_groups(config)),
            "validation_held_out": self.validation_held_out,
            "notes": [note for note in notes if note],
            "stages": [
                {"name": earlier.name, "steps": earlier.steps} for earlier in stage.earlier()
            ],
            "guide": guide and _mean_marks(guide, self.dataset),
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
            workdir.write_results(e.assess(selected, workdir, e.config.stress.enabled))
            for (e, workdir), selected in zip(pairs, chosen, strict=True)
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
