"""The stress test alone, on a finished run: python -m rdbench_jax.stress --workdir=DIR"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import jax

from rdbench_jax._cli import run_command, split_overrides
from rdbench_jax.configuration.checks import check_config
from rdbench_jax.configuration.defaults import STRUCTURE, base_config
from rdbench_jax.configuration.fields import override
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import Experiment
from rdbench_jax.report.run import format_run
from rdbench_jax.training.checkpoints import Checkpoints
from rdbench_jax.training.selection import Selected
from rdbench_jax.workdir import Workdir

_ADJUSTABLE = ("data.dir", "stress.inverse_l2", "train.eval_batch_size", "monitor.layers")


def _stress_test(workdir: Workdir, overrides: Mapping[str, str]) -> dict[str, Any]:
    if fixed := [name for name in overrides if name not in _ADJUSTABLE]:
        raise UserError(f"{fixed[0]} cannot be set here. These can: {', '.join(_ADJUSTABLE)}.")
    stored, results = workdir.stored_fields(), workdir.results()
    if stored is None or results is None:
        raise UserError(f"{workdir.path} holds no finished run. Finish one with rdbench_jax.main.")
    if "rows" in results:
        member = workdir.path / results["rows"][0]["folders"][0]
        raise UserError(f"{workdir.path} holds a sweep. Name one of its runs, such as {member}.")

    structure = {key: stored[key] for key in STRUCTURE if key != "scale"}
    config = base_config("", data=stored["data.name"], **structure)
    # $RDBENCH_DATA_DIR says where the data is on this machine.
    data_dir = overrides.get("data.dir") or config.data.dir or stored["data.dir"]
    override(config, {**stored, "data.dir": data_dir})
    dataset = DatasetCache().load(config)
    workdir.check(config, dataset.fingerprint)
    override(config, overrides)
    check_config(config)

    experiment = Experiment(config, dataset)
    with workdir.locked(), closing(Checkpoints(workdir.path / "checkpoints")) as checkpoints:
        if checkpoints.latest_step() != config.train.steps:
            raise UserError(
                f"{workdir.path} lacks its last checkpoint. Restore checkpoints/"
                f"{config.train.steps}, or delete results.json and train again."
            )
        variables = jax.device_get(experiment.trainer.init(dataset, config.seed).variables)
        like = {"selected": Selected(0, 0.0, variables)}
        selected = checkpoints.restore(config.train.steps, like)["selected"]
        assessed = experiment.assess(selected, with_stress_test=True)
        return workdir.write_results(
            {"inverse_l2": config.stress.inverse_l2, **assessed}, "stress.json"
        )


def _run(argv: Sequence[str]) -> None:
    overrides, others = split_overrides(argv)
    parser = argparse.ArgumentParser(
        prog="python -m rdbench_jax.stress",
        description="Stress-tests a finished run's selected checkpoint, and writes stress.json.",
        epilog=f"--config.FIELD=VALUE sets {', '.join(_ADJUSTABLE)}.",
    )
    parser.add_argument("--workdir", required=True, help="the finished run's folder")
    workdir = Workdir(parser.parse_args(others).workdir)
    print(format_run(_stress_test(workdir, overrides)))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
