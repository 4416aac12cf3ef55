"""Scores a model or its predictions by group: python -m rdbench_jax.evaluate --help"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rdbench_jax._core.notes import collect_notes, note
from rdbench_jax._core.table import Table
from rdbench_jax._platform import command
from rdbench_jax._platform.outputs import check_outputs, write_outputs
from rdbench_jax.auditing.report import with_flags
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.data.examples import Examples, read_examples
from rdbench_jax.data.splitting import TEST, VALIDATION
from rdbench_jax.data.tabular.labelling import NO_PREDICTION, find_column
from rdbench_jax.errors import FallsShort, UserError
from rdbench_jax.evaluation.figures import group_entries
from rdbench_jax.evaluation.summary import empty_groups, note_empty_groups
from rdbench_jax.report.answer import on_one_screen
from rdbench_jax.report.contest import Contest, Side, differences_of, scores_of
from rdbench_jax.runs.classifying import classify
from rdbench_jax.runs.opening import ABOUT_MODELS, Opened, open_model

__all__ = ["main"]

FORMAT_VERSION = 1

Recipe = Mapping[str, Any]  # an `Examples.recipe_of_split`

_ROLES = {
    "target": "the column of classes (default: y or label)",
    "attribute": "the columns that make the groups (default: a, or a class's subfolders)",
    "split": "the column whose test rows are scored, or nothing for all (default: it is found)",
    "text": "the column of texts, or two for pairs (default: text)",
    "word": "or else, groups by whether a text has this word",
    "filename": "the column of image files (default: it is found)",
    "images": "where those names start (default: the table's folder)",
}
_MOST_GROUPS_SHOWN = 8
_MOST_TRAINED_ON = 0.05
# These need a training split.
_UNKNOWN = ("train_weighted", "aligned", "conflicting", "neutral")


def _share(text: str) -> float:
    if not 0 <= (share := float(text)) <= 1:
        raise argparse.ArgumentTypeError("takes a share from 0 to 1, such as 0.8")
    return share


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser(
        "evaluate",
        "Scores a model by group, and compares it with another. It exits with 3 if the worst group "
        "is under the minimum, or below the baseline's beyond chance.",
        allow_abbrev=False,
    )
    add, either = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    add("--inputs", required=True, help="a labelled folder of images, table or features file")
    either.add_argument("--model", help=ABOUT_MODELS)
    either.add_argument("--predictions", metavar="COL", help="a column of predicted classes")
    add("--baseline", metavar="MODEL_OR_COL", help="what to compare it with")
    for role, meaning in _ROLES.items():
        add(f"--{role}", metavar={"images": "DIR", "word": "WORD"}.get(role, "COL"), help=meaning)
    add("--min-worst-group", type=_share, default=0, metavar="SHARE", help="such as 0.8")
    add("--json", metavar="OUT", help="writes every figure")
    add("--verbose", action="store_true", help="prints every group and note")
    return parser


def _column(examples: Examples, name: str) -> str | None:
    if examples.modality == "features":
        return name if name == "predictions" and examples.inputs.predictions is not None else None
    return find_column(name, [] if examples.cells is None else list(examples.cells))


def _scored_rows(examples: Examples, recipes: Sequence[Recipe], has_models: bool) -> np.ndarray:
    """Examples that a model was trained on would flatter it."""
    if examples.given is not None:
        for part, name in ((TEST, "test"), (VALIDATION, "validation")):
            if len(rows := np.flatnonzero(examples.given == part)):
                note(f"only the {name} split is scored. With --split= every example is.")
                return rows
    for recipe in recipes:
        if recipe["identity"] == examples.identity:
            with collect_notes():
                parts = read_examples(
                    examples.path, {**recipe, "images": examples.settings["images"]}
                ).split()
            note("a model was trained on these examples, so only its test split is scored.")
            return np.flatnonzero(parts == TEST)
    if has_models:
        note("every example is scored. Any that a model was trained on flatter it.")
    return np.arange(len(examples))


def _refuse_if_trained_on(examples: Examples, rows: np.ndarray, recipes: Sequence[Recipe]) -> None:
    for recipe in recipes:
        if (share := examples.share_trained_on(rows, recipe)) > _MOST_TRAINED_ON:
            raise UserError(
                f"A model was trained on about {share:.0%} of the examples to score, which flatter "
                "it. Give them the split that it was trained with, or other examples. To score "
                "them anyway, pass --split."
            )


def _as_test(examples: Examples, rows: np.ndarray, counts_copies_once: bool) -> Dataset:
    labels, sources = examples.labels, examples.copies[rows] if counts_copies_once else None
    test = Split({}, labels.labels[rows], labels.attributes[rows], sources=sources)
    everyone = Split({}, labels.labels, labels.attributes)
    return Dataset(everyone, test, test, prepare=dict, fingerprint="", **labels.names())  # type: ignore[arg-type]


def _scores(predictions: np.ndarray, dataset: Dataset) -> dict[str, Any]:
    scores = scores_of(predictions, dataset)
    for figures in (scores["test"], scores["intervals"]["test"]):
        figures.update({f"{name}_accuracy": None for name in _UNKNOWN})
    for group in scores["groups"]["test"]:
        group["kind"] = None
    return scores


def _by_group(contest: Contest, most: int | None) -> Table:
    entries = ([e for e in group_entries(s.results) if e.value is not None] for s in contest.sides)
    worst = sorted(zip(*entries, strict=True), key=lambda both: both[-1].value)[:most]
    rows = [
        [contest.name(group), f"{group['count']:,}", *(entry.percent() for entry in both)]
        for both in worst
        if (group := both[0].group)
    ]
    return Table(["The worst first", "Examples", *(side.name for side in contest.sides)], rows)


def _predict(arguments: argparse.Namespace) -> tuple[Dataset, list[np.ndarray]]:
    """The examples to score, and the answers of the model and of any baseline."""
    path, out = Path(arguments.inputs).expanduser(), arguments.json
    if not path.exists():
        raise UserError(f"There is no {path}.")
    asked = {role: value for role in _ROLES if (value := getattr(arguments, role)) is not None}
    examples = read_examples(path, asked, also=list(filter(None, [arguments.predictions])))
    if arguments.predictions and not _column(examples, arguments.predictions):
        raise UserError(f"{path} has no column {arguments.predictions!r}. Name one, or a --model.")
    if (
        arguments.model
        and _column(examples, arguments.model)
        and not Path(arguments.model).exists()
    ):
        raise UserError(f"{arguments.model} is a column. Give it as --predictions.")
    sources: list[Any] = [
        open_model(arguments.model) if arguments.model else _column(examples, arguments.predictions)
    ]
    if (name := arguments.baseline) is not None:
        try:
            sources.append(_column(examples, name) or open_model(name))
        except UserError as error:
            raise UserError(f"--baseline={name} is no column, and no model. {error}") from error
    models = [source for source in sources if isinstance(source, Opened)]
    files = [*filter(Path.is_file, [path]), *(file for model in models for file in model.files)]
    check_outputs([Path(out).expanduser()] if out else [], files)
    # Naming the split overrules what the models know of their own.
    recipes = [] if "split" in asked else [r for each in models if (r := each.model.trained_on)]
    rows = _scored_rows(examples, recipes, bool(models))
    _refuse_if_trained_on(examples, rows, recipes)
    if examples.roles.target in sources:
        raise UserError(
            f"{examples.roles.target!r} holds the true classes. Name a model's answers."
        )
    columns = {name: examples.predictions(name) for name in sources if isinstance(name, str)}
    for name, column in columns.items():
        # Leaving them out would let a model pass by not answering where it is unsure.
        if missing := np.count_nonzero(column[rows] == NO_PREDICTION):
            raise UserError(f"{missing:,} scored row(s) have no {name!r}. Fill or remove them.")
    answers = [
        columns[source][rows] if isinstance(source, str) else classify(source.model, examples, rows)
        for source in sources
    ]
    return _as_test(examples, rows, bool(models) and examples.modality != "table"), answers


def _run(argv: list[str]) -> None:
    arguments = _parser().parse_args(argv)
    with collect_notes() as notes, with_flags({f"data.{role}": f"--{role}" for role in _ROLES}):
        dataset, (own, *theirs) = _predict(arguments)
    results = _scores(own, dataset)
    notes += note_empty_groups(empty_groups(results))
    if not dataset.has_attributes:
        notes.append("There is no attribute, so each class is one group. --attribute names one.")
    contest = Contest(Side("Model", results))
    if theirs:
        results["baseline"] = _scores(theirs[0], dataset)
        results["difference"] = differences_of(own, theirs[0], dataset)
        baseline = Side("Baseline", results["baseline"], "the baseline")
        contest = Contest.of(contest.own, baseline, results["difference"])

    failures = ["it is worse than the baseline, beyond chance."] * bool(contest.loss)
    if (worst := contest.own.worst["accuracy"]) < arguments.min_worst_group:
        failures.append(f"{worst:.2%} is under the minimum of {arguments.min_worst_group:.2%}.")
    if arguments.json:
        record = {"format_version": FORMAT_VERSION, **results, "passed": not failures}
        text = json.dumps(record | {"notes": notes}, indent=1, allow_nan=False)
        write_outputs({Path(arguments.json).expanduser(): f"{text}\n".encode()})
    heading = f"{arguments.model or arguments.predictions} on {len(dataset.test):,} examples"
    tables = contest.table(), _by_group(contest, None if arguments.verbose else _MOST_GROUPS_SHOWN)
    command.show(on_one_screen(heading, tables, contest.verdict(), notes, arguments.verbose))
    if failures:
        raise FallsShort(
            f"on the worst {'group' if contest.has_groups else 'class'}, {' And '.join(failures)}"
        )


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    command.launch(main)
