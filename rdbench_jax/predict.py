"""Classifies new inputs: python -m rdbench_jax.predict --model=RUN --inputs=PATH --out=OUT.csv"""

import argparse
import csv
import functools
import io
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy.special

from rdbench_jax._core import escape
from rdbench_jax._core.notes import collect_notes
from rdbench_jax._platform import command
from rdbench_jax._platform.hosts import progress_bar
from rdbench_jax._platform.outputs import check_outputs, write_outputs
from rdbench_jax.data.images.decoding import UnreadableImage, is_image_name, unusable
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.store import are_usable
from rdbench_jax.data.new_inputs import Piece, Reading, read_inputs
from rdbench_jax.errors import UserError
from rdbench_jax.runs.opening import add_model_flags, model_from_flags
from rdbench_jax.runs.portable import Portable

__all__ = ["main"]

_MOST_NOTES = 5
_SKIP = "With --skip-damaged, such an image gets a row without a prediction."

_log = logging.getLogger("rdbench_jax")


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, next(csv.reader([text], skipinitialspace=True), ())))


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser(
        "predict", "Writes each input's class and probabilities, in the order of the inputs."
    )
    add_model_flags(parser)
    add = parser.add_argument
    add("--inputs", required=True, help="a folder of images, a table or a features file")
    add("--out", required=True, help="the CSV file to write")
    add("--columns", type=_names, default=(), help="the table's column of image files or texts")
    add("--images", help="where the table's file names start (default: the table's folder)")
    add("--keep", type=_names, default=(), help="columns of the table to copy, such as an id")
    add("--skip-damaged", action="store_true", help="leave an unreadable image's row empty")
    return parser


def _own_columns(model: Portable) -> list[str]:
    return ["prediction", *(f"probability_{name}" for name in model.class_names)]


def _survey(model: Portable, pieces: Iterable[Piece], out: Path, skip_damaged: bool) -> int:
    """Counts the inputs, and finds before the work whatever can be found cheaply."""
    count, missing = 0, []
    for inputs, shown in pieces:
        count += len(inputs)
        if taken := shown.keys() & _own_columns(model):
            raise UserError(
                f"The output has its own column {min(taken)!r}, so it can't keep yours."
            )
        if isinstance(model.encode, PhotoEncoder):
            files = list(filter(None, inputs))
            check_outputs([out], list(filter(Path.is_file, files)) if out.exists() else [])
            missing += [str(path) for path in files if not path.is_file()]
    if missing and not skip_damaged:
        raise unusable(missing, _SKIP)
    return count


def _cells(model: Portable, inputs: Sequence[Path]) -> list[list[str]]:
    logits = np.asarray(model.outputs(inputs).logits, float)
    names = [escape.spreadsheet(name) for name in model.class_names]
    rows = zip(logits.argmax(axis=1), scipy.special.softmax(logits, axis=1).tolist(), strict=True)
    return [[names[best], *(f"{p:.7g}" for p in row)] for best, row in rows]


def _cells_or_gaps(model: Portable, paths: Sequence[Path | None], skip: bool) -> list[list[str]]:
    usable = are_usable(list(map(str, paths))) if skip else list(map(bool, paths))
    kept = [path for path, is_kept in zip(paths, usable, strict=True) if path and is_kept]
    found = iter(_cells(model, kept) if kept else ())
    return [next(found) if is_kept else [""] * len(_own_columns(model)) for is_kept in usable]


def _lines(rows: Iterable[Iterable[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _table(model: Portable, pieces: Iterable[Piece], total: int, skip: bool) -> Iterator[bytes]:
    has_images = isinstance(model.encode, PhotoEncoder)
    classify = functools.partial(_cells_or_gaps, skip=skip) if has_images else _cells
    done, gaps, notes = 0, 0, []
    with progress_bar("predicting", 0, total, "input") as bar:
        for inputs, shown in pieces:
            span = f"In the inputs {done + 1:,} to {done + len(inputs):,}"
            try:
                with collect_notes() as found:
                    cells = classify(model, inputs)
            except UnreadableImage as error:
                raise UserError(f"{error} {_SKIP}") from error
            except UserError as error:
                raise UserError(
                    f"{span}, counting from the first: " * bool(done) + str(error)
                ) from error
            if not done:
                yield _lines([map(escape.spreadsheet, [*shown, *_own_columns(model)])])
            texts = [map(escape.spreadsheet, column) for column in shown.values()]
            yield _lines([*own, *row] for *own, row in zip(*texts, cells, strict=True))
            notes += [f"{span}: {note}" for note in found]
            done, gaps = done + len(inputs), gaps + sum(not row[-1] for row in cells)
            bar.update(len(inputs))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = ["Later inputs have such values too."]
    for note in notes + [f"{gaps:,} row(s) have no readable image, and no prediction."] * bool(
        gaps
    ):
        _log.warning(f"Note: {escape.terminal(note)}")


def _run(argv: list[str]) -> None:
    arguments = _parser().parse_args(argv)
    inputs, out = Path(arguments.inputs).expanduser(), Path(arguments.out).expanduser()
    if is_image_name(out.name):
        raise UserError(f"{out} is named like an image, but would hold a table. End it in .csv.")
    # A folder of images holds no table, so the output may lie there.
    check_outputs([out], [inputs] if inputs.is_file() else [])
    model, files, _ = model_from_flags(arguments)
    check_outputs([out], files)
    reading = Reading(arguments.columns, arguments.images, arguments.keep)

    def pieces() -> Iterator[Piece]:
        return read_inputs(inputs, model.encode, model.config.data, reading)

    with collect_notes():  # The second reading gives them again.
        total = _survey(model, pieces(), out, arguments.skip_damaged)
        model = model.for_pieces(piece.inputs for piece in pieces())
    write_outputs({out: _table(model, pieces(), total, arguments.skip_damaged)})
    _log.info(escape.terminal(f"Wrote {total:,} row(s) to {out}."))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    command.launch(main)
