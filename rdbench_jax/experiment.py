"""One run from Python: a config goes in, and results come out."""

import copy
import logging
import os

from ml_collections import ConfigDict

from rdbench_jax.configuration.schema import check_config, override
from rdbench_jax.configuration.values import flatten
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.summary import ScoredResults as RunResults
from rdbench_jax.runs.folder import ERM, Folder
from rdbench_jax.runs.for_transformers import obstacle_of_run
from rdbench_jax.runs.results import Results
from rdbench_jax.runs.run import Run, Shared, finished_results
from rdbench_jax.training.lengthening import check_lengthening, is_longer, lengthen
from rdbench_jax.training.progress import announce, describe
from rdbench_jax.training.step import build_steps
from rdbench_jax.training.train import train

__all__ = ["Results", "RunResults", "run_experiment"]

_log = logging.getLogger(__name__)


def run_experiment(
    config: ConfigDict, workdir: str | os.PathLike[str], datasets: DatasetCache | None = None
) -> RunResults:
    """Runs a config in a folder, or resumes it there, even to more `train.steps`.

    Args:
        config: from `configuration.load_config`. It must not declare a sweep.
        workdir: a local folder or a gs:// path.
        datasets: lets several runs on the same data read it once.

    Returns:
        What `results.json` holds, as a dictionary of the form `Results`. It prints as the
        command's summary, and has `to_frame` and `plot`.
    """
    check_config(config)
    if any(flatten(config.sweep).values()):
        raise UserError("This config declares a sweep. Run it with python -m rdbench_jax.main.")
    folder, datasets, config = Folder(workdir), datasets or DatasetCache(), copy.deepcopy(config)
    override(config, folder.inherited(config))
    goes_on = is_longer(config, folder)
    if not goes_on and (results := finished_results(config, folder, datasets)):
        _log.info(f"{workdir} holds this run, finished. Another workdir trains it anew.")
        return RunResults(results)
    announce(config, folder.path)
    run = Run(config, datasets.load(config), folder, shared=Shared.of(datasets))
    steps = build_steps(config, run.networks)
    if goes_on:
        check_lengthening(run)
        lengthen(run)
    run.rehearse()
    describe(config, run.describe())
    if config.data.name == "custom" and folder.path.name != ERM and (why := obstacle_of_run(run)):
        _log.info(f"This model will export with --form=onnx, but not --form=transformers: {why}")
    finish = train([run], [steps])
    return RunResults(finish()[0])
