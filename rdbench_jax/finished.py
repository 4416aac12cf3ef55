"""Opens a finished run: its config, its data and the model that it predicts with."""

import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from flax import traverse_util
from ml_collections import ConfigDict

from rdbench_jax.configuration.checks import check_config
from rdbench_jax.configuration.defaults import STRUCTURE, base_config
from rdbench_jax.configuration.fields import flatten, override
from rdbench_jax.data import DATASETS, DatasetCache
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import Experiment
from rdbench_jax.methods import METHODS
from rdbench_jax.models import Outputs
from rdbench_jax.training.checkpoints import Checkpoints
from rdbench_jax.training.predictor import Predictor, Reading
from rdbench_jax.training.selection import Selected
from rdbench_jax.workdir import Workdir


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
        return Outputs(**arrays)


def _stored_config(workdir: Workdir, data_dir: str | None) -> ConfigDict:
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
    # $RDBENCH_DATA_DIR says where the data is on this machine.
    override(config, {**stored, "data.dir": data_dir or config.data.dir or stored["data.dir"]})
    return config


def load_run(
    folder: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> FinishedRun:
    """The run in `folder`, at its selected checkpoint.

    `overrides` set fields by dotted name. They are for those that training didn't depend on, such
    as `data.dir` and the stress test's.
    """
    workdir, overrides, datasets = Workdir(folder), overrides or {}, DatasetCache()
    config = _stored_config(workdir, overrides.get("data.dir"))
    workdir.check(config, datasets.load(config).fingerprint)
    override(config, overrides)
    check_config(config)
    experiment = Experiment(config, datasets.load(config))

    with closing(Checkpoints(workdir.path / "checkpoints")) as checkpoints:
        if checkpoints.latest_step() != config.train.steps:
            raise UserError(
                f"{workdir.path} lacks its last checkpoint. Restore checkpoints/"
                f"{config.train.steps}, or delete results.json and train again."
            )
        like = {"selected": Selected(0, 0.0, experiment.trainer.variable_shapes)}
        selected = checkpoints.restore(config.train.steps, like)["selected"]
    predictor = experiment.trainer.predictor(selected.variables)
    return FinishedRun(config, experiment.dataset, experiment, selected, predictor)
