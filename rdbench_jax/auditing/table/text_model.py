"""The table audit of a text model's own errors, and the command that repairs them."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rdbench_jax.auditing.report import OwnModel, Report, listed, training_command
from rdbench_jax.auditing.table.audit import audit_table
from rdbench_jax.auditing.table.failures import all_slices
from rdbench_jax.data.examples import read_examples
from rdbench_jax.data.splitting import TRAIN
from rdbench_jax.errors import UserError
from rdbench_jax.report.page import Section, Verdict

_ANSWERS = "model's prediction"


def audit_text_model(
    path: Path, target: str, attributes: Sequence[str], model: OwnModel, **settings: Any
) -> Report:
    """The arguments are those of `audit_table`, but the model makes the predictions."""

    if "names" in settings:
        raise UserError("--model needs a table with a header. Add one, and leave --names out.")
    asked = {"target": target} | {k: settings[k] for k in ("text", "split") if k in settings}
    examples = read_examples(path, asked | {"attribute": "", "filename": ""})
    assert examples.cells is not None
    is_held_out = (
        np.zeros(len(examples), bool) if examples.given is None else examples.given != TRAIN
    )
    rows = np.flatnonzero(is_held_out) if is_held_out.any() else np.arange(len(examples))
    names = np.array([*examples.labels.class_names, "(another class)"])
    answers = {_ANSWERS: names[np.maximum(model.classify(examples, rows), -1)]}
    table = examples.cells.iloc[rows].drop(columns=examples.roles.split).assign(**answers)
    settings = settings | {"predictions": _ANSWERS, "split": ""}
    report = audit_table(table, target, attributes, **settings)
    found = (each for each in all_slices(report.json) if each["significant"])
    if not (
        model.weights and (first := next((e for e in found if not e.get("names_class")), None))
    ):
        return report
    groups = (
        {"word": first["word"]}
        if first["kind"] == "word"
        else {"attribute": listed(first["columns"])}
    )
    repair = training_command("scale=frozen", path=path, **asked, **groups)
    step = f"{repair} {shlex.quote(f'--config.backbone.weights={model.weights}')}"
    verdict = Verdict("Next, train a new last layer that does well on both sides:", step)
    return report._replace(
        outline=[Section("Verdict", [*report.outline[0].blocks, verdict]), *report.outline[1:]]
    )
