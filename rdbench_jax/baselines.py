"""What a single run is compared with: the user's own model, or a run of ERM beside it."""

import dataclasses
from typing import cast

from ml_collections import ConfigDict

from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.data import DatasetCache
from rdbench_jax.evaluation.selection import BY_INFERRED_GROUPS
from rdbench_jax.experiment import run_experiment
from rdbench_jax.report.answer import BELOW_ERM
from rdbench_jax.report.contest import Contest, Side, differences_of, scores_of
from rdbench_jax.report.differences import Scored
from rdbench_jax.runs.classifying import original_predictions
from rdbench_jax.runs.folder import ERM, RESULTS, Folder, Stored
from rdbench_jax.runs.predictions import OWN_HEAD


def _erm_config(request: ConfigRequest) -> ConfigDict:
    """What the same command gives with method=erm, without the flags that would debias it."""
    flags = {name: value for name, value in request.leaves.items() if name != "train.sampler"}
    if flags.get("train.selection") == BY_INFERRED_GROUPS:
        del flags["train.selection"]
    structure = {**request.structure, "method": "erm"}
    config = dataclasses.replace(request, structure=structure, leaves=flags).build()
    config.sweep.method = ()  # The option has narrowed any such list to one.
    return config


def against_erm(request: ConfigRequest, folder: Folder, datasets: DatasetCache) -> Contest:
    """Trains ERM beside a finished run. If the run ends below it, its results get a note."""
    beside = Folder(folder.path / ERM)
    run_experiment(_erm_config(request), beside.path, datasets)
    run, erm = (cast(Stored, each.stored()) for each in (folder, beside))
    contest = Contest.against_erm(run, erm)
    notes = [note for note in run.results["notes"] if BELOW_ERM not in note]
    if shortfall := contest.shortfall():
        notes.append(f"{run.config.method} {BELOW_ERM} {shortfall}.")
    if notes != run.results["notes"]:
        folder.write(RESULTS, {**run.results, "notes": notes})
    return contest


def against_original(folder: Folder, datasets: DatasetCache) -> Contest | None:
    """If the run repairs a model of the user's, its results get that model's figures."""
    run = cast(Stored, folder.stored())
    if not (original := run.results.get("original")) and run.config.data.name == "custom":
        dataset = datasets.load(run.config)
        if (theirs := original_predictions(run.config, dataset)) is not None:
            own = Scored(run).predictions.heads[OWN_HEAD]
            original = scores_of(theirs, dataset)
            original["difference"] = differences_of(own, theirs, dataset)
            folder.write(RESULTS, {**run.results, "original": original})
    if not original:
        return None
    sides = Side("This run", run.results), Side("Your model", original, "your model")
    return Contest.of(*sides, original["difference"])
