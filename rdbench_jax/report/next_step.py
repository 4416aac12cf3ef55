"""What the reader of a report should run next."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.schema import declared
from rdbench_jax.configuration.values import flatten, show
from rdbench_jax.errors import UserError
from rdbench_jax.report import names
from rdbench_jax.report.comparison import Comparison
from rdbench_jax.report.pooling import Row

# The shipped config of each data set, where that isn't NAME_did.
_CONFIGS = {
    "celeba": "celeba_bfr",
    "custom": "custom",
    "digits": "quickstart",
    "dogs_and_cats": "dogs_cats_bfr",
    "urbancars": "urbancars_bfr",
    "watermark": "watermark_bfr",
}


class Step(NamedTuple):
    purpose: str  # a sentence that leads up to the command
    command: str


class Request(NamedTuple):
    """What the report's own command asked for."""

    folders: Sequence[str]
    flags: Sequence[str]  # those that choose what is shown
    page: str

    def again(self, *flags: str) -> str:
        return _command("report", *self.folders, *self.flags, *flags)


def _command(module: str, *arguments: str) -> str:
    return shlex.join(["python", "-m", f"rdbench_jax.{module}", *arguments])


def _sweep(config: ConfigDict, methods: Sequence[str]) -> str:
    """Three seeds of these methods on a run's data and model; "" if no shipped config can do it."""
    name = _CONFIGS.get(config.data.name, f"{config.data.name}_did")
    spec = f"{name}:" + ",".join(f"{key}={config[key]}" for key in ("scale", "model", "bias"))
    wanted = {
        field: value
        for field, value in flatten(config).items()
        if field.startswith("data.") or field == "backbone.weights"
    }
    # These tell `custom` what kind of data it is, and so which recipe it has.
    needed = ("data.path", "data.dir", "data.text", "data.filename") if name == "custom" else ()
    defaults = {field: declared(config)[field].default for field in needed}
    fields = {field: wanted[field] for field in needed if wanted[field] != defaults[field]}
    try:
        usual = flatten(load_config(spec, fields))
        fields |= {field: value for field, value in wanted.items() if usual.get(field) != value}
        fields |= {"sweep.method": ",".join(methods), "sweep.seed": "0,1,2"}
        texts = {field: show(value) for field, value in fields.items()}
        load_config(spec, texts)
    except UserError:
        return ""
    return _command("main", f"--config={spec}", *(f"--config.{k}={v}" for k, v in texts.items()))


def _methods(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row.config.method for row in rows))


def next_step(comparison: Comparison, request: Request) -> Step:
    """It fills the first gap in the evidence: a rival, a test, more seeds, and then the table."""
    against, rows = comparison.against, max(comparison.benchmarks(), key=lambda r: len(_methods(r)))
    methods, config = _methods(rows), rows[0].config
    if against and against.remedy:
        purpose = "Next, write the predictions that older runs lack, and make this report again:"
        return Step(purpose, against.remedy)
    if len(methods) == 1:
        remedy = "jtt" if rows[0].mean("test.worst_group_accuracy") is None else "group_dro"
        if command := _sweep(config, rivals := list(dict.fromkeys(["erm", remedy, *methods]))):
            listed = names.listed(list(map(names.method, rivals)))
            return Step(f"Next, compare {listed} on this data, at their usual settings:", command)
    elif not against:
        baseline = "erm" if "erm" in methods else methods[0]
        return Step(
            f"Next, test whether the differences from {names.method(baseline)} are beyond chance:",
            request.again(f"--baseline={baseline}", f"--html={request.page}"),
        )
    elif any(len(row.seeds) == 1 for row in rows) and (command := _sweep(config, methods)):
        return Step("Next, train with three seeds, at the methods' usual settings:", command)
    flags = [f"--baseline={against.method}"] if against else []
    return Step("Next, write the table for a paper:", request.again(*flags, "--latex=table.tex"))
