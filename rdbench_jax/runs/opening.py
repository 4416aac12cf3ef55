"""Opens a finished model: a run's folder, an export, or a classifier of transformers or timm."""

import argparse
import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rdbench_jax._platform.files import is_remote
from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.selection import Selected
from rdbench_jax.models.checkpoint import CONFIG, is_on_hub, read_json
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.imported import read_classifier
from rdbench_jax.runs.model_file import read_model
from rdbench_jax.runs.portable import Portable
from rdbench_jax.runs.provenance import files_read
from rdbench_jax.runs.run import MODEL, Run, open_run, single_finished_run

ABOUT_MODELS = (
    "a run's folder, an export, or a classifier of transformers or timm (folder or hub id)"
)


class Opened(NamedTuple):
    model: Portable
    files: list[Path]  # what it was made from, which no output may replace
    run: Callable[[], tuple[Run, Selected]] | None  # reads the data; an export has none


def _is_imported(place: str) -> bool:
    config = Path(place, CONFIG).expanduser()
    if config.is_file():
        with contextlib.suppress(UserError):  # A run's damaged config has a message of its own.
            return not read_json(config).keys().isdisjoint(("model_type", "architecture"))
    # runs/mine is a mistyped path if there is a folder runs.
    owner, slash, _ = place.partition("/")
    return bool(slash) and is_on_hub(place) and not os.path.exists(owner)


def open_model(
    place: str | os.PathLike[str], data_dir: str | None = None, weights: str | None = None
) -> Opened:
    """`data_dir` and `weights` are where the data and a frozen backbone have moved to."""
    if _is_imported(place := os.fspath(place)):
        return Opened(read_classifier(place), [Path(place).expanduser()], None)
    folder = Folder(place)
    if not (path := folder.path).exists():
        raise UserError(f"There is no {path}. Give a finished run's folder, or an export.")
    if not path.is_dir():
        export = read_model(
            path, weights or "", Folder(path.parent) if path.name == MODEL else None
        )
        return Opened(export, [Path(path), *files_read(export.config)], None)

    single_finished_run(folder)
    whole_path = path if is_remote(path) else os.path.abspath(path)
    overrides = {"data.dir": data_dir} if data_dir else {}
    run = functools.cache(functools.partial(open_run, whole_path, overrides))
    model = read_model(path / MODEL, weights or "", folder) if (path / MODEL).exists() else None
    if model is None or data_dir:  # An older run has no such file.
        with_data, selected = run()
        model = model or with_data.portable(selected.variables)
    return Opened(model, [Path(path / MODEL), *files_read(model.config, data_dir)], run)


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help=ABOUT_MODELS)
    add("--weights", help="where the backbone of a run with scale=frozen has moved to")
    add("--data-dir", help="where the data of a run by an earlier version has moved to")
    add("--config", help="a config file that registers your own parts; its fields are not used")


def model_from_flags(arguments: argparse.Namespace) -> Opened:
    if arguments.config:
        load_config(arguments.config)
    return open_model(arguments.model, arguments.data_dir, arguments.weights)
