"""One run: a config goes in, results come out."""

import contextlib
import copy
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from rdbench_jax._core import escape
from rdbench_jax._platform import devices
from rdbench_jax.configuration.schema import check_config
from rdbench_jax.configuration.sweeps import chosen_with_groups
from rdbench_jax.configuration.values import flatten, override
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.errors import MissingData, UserError
from rdbench_jax.evaluation import caveats
from rdbench_jax.evaluation.description import describe_data
from rdbench_jax.evaluation.handover import read_guide
from rdbench_jax.evaluation.inspector import Inspector
from rdbench_jax.evaluation.label_use import group_label_uses, stage_config
from rdbench_jax.evaluation.scores import Figures
from rdbench_jax.evaluation.selection import RULES, Selected
from rdbench_jax.methods.stage import Guide
from rdbench_jax.report.run import format_bias
from rdbench_jax.runs.folder import Workdir
from rdbench_jax.runs.journal import Run
from rdbench_jax.runs.provenance import Digests, versions
from rdbench_jax.training.loop import train
from rdbench_jax.training.step import KINDS
from rdbench_jax.training.trainer import Trainer

__all__ = ["run_experiment"]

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

    @property
    def _chosen_on_debiased_data(self) -> bool:
        rule = stage_config(self.config, self.trainer.stage).train.selection
        chooses = RULES[rule].figure or self.config.sweep.rule
        return bool(chooses) and caveats.validation_is_debiased(self.dataset)

    def early_notes(self) -> list[str]:
        """The caveats that are known before training."""
        notes = list(self.dataset.notes)
        if not self.validation_held_out:
            notes += [caveats.NOT_HELD_OUT, *caveats.small_validation_group(self.dataset)]
        stage, by_groups = self.trainer.stage, chosen_with_groups(self.config)
        rule_reads_groups = "selection" in group_label_uses(self.config, stage, by_groups)
        if self._chosen_on_debiased_data and not rule_reads_groups:
            notes.append(caveats.CHOSEN_ON_DEBIASED_DATA)
        return notes

    def describe(self) -> str:
        """The data, as it is shown before training."""
        notes = (f"Note: {escape.terminal(note)}" for note in self.early_notes())
        return "\n".join(["", format_bias(describe_data(self.dataset)), *notes, ""])

    def assess(
        self, selected: Selected, workdir: Workdir, with_stress_test: bool
    ) -> dict[str, Any]:
        """What `results.json` holds."""
        config, stage = self.config, self.trainer.stage
        guide = read_guide(workdir.path) if stage.guide else None
        measured = self.inspector.assess(selected.variables, with_stress_test)
        notes = [*self.early_notes(), guide and guide.warning]
        notes += caveats.reversed_shortcut(measured["validation"], self.dataset)
        selects_with_groups = chosen_with_groups(config) or self._chosen_on_debiased_data
        rule = stage_config(config, stage).train.selection
        run = {key: config[key] for key in ("method", "bias", "model", "scale", "seed")}
        return {
            "run": {"data": config.data.name, "task": self.dataset.task, **run, **config.backbone},
            "selection": {"rule": rule, "step": int(selected.step)},
            "group_labels_used": group_label_uses(config, stage, selects_with_groups),
            "validation_held_out": self.validation_held_out,
            "notes": [note for note in notes if note],
            "stages": [
                {"name": earlier.name, "steps": earlier.steps} for earlier in stage.earlier()
            ],
            "guide": guide and _mean_marks(guide, self.dataset),
            **measured,
            "data": describe_data(self.dataset),
            "versions": versions(),
        }


def run_together(
    experiments: Sequence[Experiment], workdirs: Sequence[Workdir], later_steps: int = 0
) -> list[dict[str, Any]]:
    """Trains and assesses experiments that differ only in their seed."""
    pairs = list(zip(experiments, workdirs, strict=True))
    with contextlib.ExitStack() as stack:
        for experiment, workdir in pairs:
            digests = Digests.of(experiment.config, experiment.dataset)
            stack.enter_context(workdir.claim(experiment.config, digests))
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
            dataset = datasets.load(config)
        except MissingData:
            dataset = None  # Results can be read where the data is absent.
        except UserError as error:
            raise UserError(
                f"{workdir.path} holds this run, finished, but its data no longer loads, so the "
                f"figures may describe other data. {error}"
            ) from error
        workdir.check(config, Digests.of(config, dataset))
    return results


def announce(config: ConfigDict, workdir: Workdir) -> None:
    _log.info(f"Training on {devices.describe()}; writing to {workdir.path}")
    if config.scale == "full" and jax.default_backend() == "cpu" and config.model != "mlp":
        _log.warning(
            f"Note: the full recipe with model={config.model} takes hours or days on a CPU. "
            "With scale=small (--config=NAME:scale=small) a run takes minutes."
        )


def run_experiment(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Runs a config in a folder, or resumes it there, and returns what `results.json` holds."""
    check_config(config)
    if any(flatten(config.sweep).values()):
        raise UserError("This config declares a sweep. Run it with python -m rdbench_jax.main.")
    folder, datasets = Workdir(workdir), DatasetCache()
    config = copy.deepcopy(config)
    override(config, folder.inherited(config))
    if results := finished_results(config, folder, datasets):
        _log.info(f"{workdir} holds this run, finished.")
        return results
    devices.check_batch_size(config.train.batch_size)
    experiment = Experiment(config, datasets.load(config))
    folder.check(config, Digests.of(config, experiment.dataset))
    announce(config, folder)
    _log.info(experiment.describe())
    return run_together([experiment], [folder])[0]
