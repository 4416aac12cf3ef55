"""Opens a finished run: its config, its data and the model that it predicts with."""

import logging
import os
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from rdbench_jax.configuration.base import STRUCTURE, base_config
from rdbench_jax.configuration.schema import check_config
from rdbench_jax.configuration.values import flatten, override
from rdbench_jax.data import DATASETS, DatasetCache
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import Selected
from rdbench_jax.experiment import Experiment
from rdbench_jax.methods import METHODS
from rdbench_jax.methods.networks import Predictor, Reading
from rdbench_jax.models import Outputs
from rdbench_jax.runs.checkpoints import Checkpoints, Damaged
from rdbench_jax.runs.folder import Workdir
from rdbench_jax.runs.provenance import Digests, find_data

_log = logging.getLogger(__name__)


class FinishedRun(NamedTuple):
    config: ConfigDict
    dataset: Dataset
    experiment: Experiment
    selected: Selected
    predictor: Predictor

    def outputs(self, split: Split) -> Outputs:
        """The logits and features of every example, as NumPy arrays."""
        arrays: dict[str, Any] = self.predictor.run(
            split, self.dataset.prepare, Reading.of(self.config)
        )
        # The argmax of NaN is the first class, and would pass for a prediction.
        if len(rows := np.flatnonzero(~np.isfinite(arrays["logits"]).all(axis=1))):
            raise UserError(
                f"The model's outputs are not finite for {len(rows):,} of {len(split):,} inputs, "
                f"first for the one at position {rows[0]}. Look for extreme values in them."
            )
        return Outputs(**arrays)


def _stored_config(workdir: Workdir) -> ConfigDict:
    stored, results = workdir.stored_fields(), workdir.results()
    if stored is None or results is None:
        raise UserError(f"{workdir.path} holds no finished run. Finish one with rdbench_jax.main.")
    if "rows" in results:
        runs = [folder for row in results["rows"] for folder in row["folders"]] or ["RUN"]
        raise UserError(
            f"{workdir.path} holds a sweep. Name one of its runs, such as {workdir.path / runs[0]}."
        )
    for kind, name, known in (
        ("method", stored["method"].split("+")[0], METHODS),
        ("data set", stored["data.name"], DATASETS),
    ):
        if name not in known:
            raise UserError(
                f"{workdir.path} used the {kind} {name!r}, which isn't built in. Add "
                "--config=FILE with the config that registers it; in Python, register it first."
            )

    structure = {key: stored[key] for key in STRUCTURE if key != "scale"}
    config = base_config("", data=stored["data.name"], **structure)
    # The run may have had fields of its own, or those of plug-ins that it didn't use.
    with config.unlocked():
        added = {name: stored[name] for name in stored.keys() - flatten(config).keys()}
        config.update(traverse_util.unflatten_dict(added, sep="."))
    override(config, workdir.inherited(config) | stored)
    return config


def _read_selected(workdir: Workdir, experiment: Experiment) -> Selected:
    """The weights that the results describe. The checkpoint before the last may hold them too."""
    steps, results = experiment.config.train.steps, workdir.results() or {}
    like = {"selected": Selected(0, 0.0, experiment.trainer.variable_shapes)}
    remedy = "Restore it, or delete results.json and run the same command to train it again."
    with closing(Checkpoints(workdir.path / "checkpoints")) as checkpoints:
        if checkpoints.latest_step() != steps:
            raise UserError(f"{workdir.path} lacks checkpoints/{steps}, its last one. {remedy}")
        try:
            return checkpoints.restore(steps, like)["selected"]
        except Damaged as damage:
            for step in checkpoints.steps()[-2:-1] if experiment.validation_held_out else ():
                with suppress(Damaged):
                    selected = checkpoints.restore(step, like)["selected"]
                    if selected.step == results["selection"]["step"]:
                        _log.warning(f"Note: {damage} That of step {step} has the same weights.")
                        return selected
            raise UserError(f"{damage} {remedy}") from damage


def load_run(
    folder: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> FinishedRun:
    """The run in `folder`, at its selected checkpoint.

    `overrides` set fields by dotted name. They are for those that training didn't depend on, such
    as `data.dir` and the stress test's.
    """
    workdir, overrides, datasets = Workdir(folder), overrides or {}, DatasetCache()
    config = _stored_config(workdir)
    folders = [config.data.dir, os.environ.get("RDBENCH_DATA_DIR", "")]
    if overrides.get("data.dir"):
        folders = [overrides["data.dir"]]
    config = find_data(config, workdir.digests(), folders, datasets)
    # The checkpoint has all the tensors, but a text model's sizes and tokeniser stay in its files.
    if datasets.load(config).modality == "text":
        workdir.check(config, Digests.of(config, None))
    override(config, {**overrides, "data.dir": config.data.dir})
    check_config(config)
    experiment = Experiment(config, datasets.load(config))
    selected = _read_selected(workdir, experiment)
    predictor = experiment.trainer.predictor(selected.variables)
    return FinishedRun(config, experiment.dataset, experiment, selected, predictor)
