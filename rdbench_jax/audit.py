"""Audits photographs, a table or a model's features: python -m rdbench_jax.audit --help"""

import argparse
import csv
import functools
import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax

from rdbench_jax._platform import command
from rdbench_jax._platform.outputs import check_outputs, write_outputs
from rdbench_jax.auditing.report import OwnModel
from rdbench_jax.report import page

__all__ = ["main"]

_SETTINGS = ("predictions", "split", "text", "where", "names", "bins", "threshold", "smoothing")
# The flags that each kind of audit takes, beside --json and --html.
_FLAGS = {
    "images": (
        *("target", "predictions", "split", "image_dir", "words", "groups", "no_examples"),
        *("weights", "backbone", "image_size", "seed", "model"),
    ),
    "table": ("target", "attribute", "model", *_SETTINGS),
    "features": ("attribute",),
    "paper": ("data_dir", "threshold", "plot"),
}
_OUTPUTS = ("json", "html", "groups", "plot")


def _names(text: str) -> list[str]:
    cells = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    if not (names := [cell.strip() for cell in cells if cell.strip()]):
        raise argparse.ArgumentTypeError("needs the name of a column")
    return names


def _condition(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("takes COL=VALUE, such as split=train")
    return name.strip(), value


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("needs a path")
    return Path(os.path.expanduser(text))


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser(
        "audit",
        "Names the photographs on which a model fails, measures the bias of a table, or shows how "
        "much a model's features lean on an attribute.",
        allow_abbrev=False,
    )
    kind = parser.add_argument_group("what to audit").add_mutually_exclusive_group(required=True)
    kind.add_argument(
        "--images",
        type=_path,
        metavar="PATH",
        help="a folder of photographs with a subfolder for each class, or a table that lists them",
    )
    kind.add_argument(
        "--table",
        type=_path,
        metavar="FILE",
        help="CSV, TSV, Parquet, Excel, CelebA's attribute file or COCO instance annotations",
    )
    kind.add_argument(
        "--features", type=_path, metavar="FILE.npz", help="features, labels and attributes"
    )
    kind.add_argument(
        "--paper", action="store_true", help="Adult, COMPAS and CelebA beside the benchmarks"
    )
    add = parser.add_argument_group("tables").add_argument
    add("--target", metavar="COL", help="the column of classes")
    add(
        "--attribute",
        type=_names,
        action="extend",
        metavar="COL[,COL]",
        help="the suspect columns (default: rank every column), or arrays of --features",
    )
    add("--predictions", metavar="COL", help="your model's predicted classes")
    add("--model", help="or the model itself: a run, an export, or one of transformers or timm")
    add(
        "--split",
        metavar="COL",
        help="the column of train, val and test, or nothing for none (default: it is found)",
    )
    add("--text", metavar="COL", help="a column of text, whose words are ranked")
    add("--where", type=_condition, action="append", metavar="COL=VALUE", help="only these rows")
    add("--names", type=_names, metavar="COL,COL", help="the columns of a file without a header")
    add("--bins", type=int, help="ranges for a numeric column (default: 5; 0 keeps each value)")
    add("--threshold", type=float, help="above this many nats a value is biased (default: 0.1)")
    add("--smoothing", type=float, help="added to each group's count (default: 0)")
    add("--data-dir", type=_path, metavar="DIR", help="for --paper (default: $RDBENCH_DATA_DIR)")
    add = parser.add_argument_group(
        "photographs (also --target, --predictions, --model and --split)"
    ).add_argument
    add("--image-dir", type=_path, metavar="DIR", help="where a table's file names start")
    add("--words", type=_path, metavar="FILE", help="your own words, one on each line")
    add("--weights", help="a SigLIP, as a folder or a hub id (default: the base model at 224 px)")
    add("--backbone", metavar="WEIGHTS", help="the ResNet-18 that predicts without --predictions")
    add("--image-size", type=int, metavar="PX", help="the side that both see (default: 128)")
    add("--seed", type=int, help="decides which half chooses the words (default: 0)")
    add = parser.add_argument_group("outputs").add_argument
    add("--verbose", action="store_true", help="prints every section")
    add("--json", type=_path, metavar="OUT", help="every figure")
    add("--html", type=_path, metavar="OUT", help="a self-contained page with plots")
    add("--no-examples", action="store_true", default=None, help="for --images: no photographs")
    add("--groups", type=_path, metavar="OUT.csv", help="for --images: guessed groups to train on")
    add("--plot", type=_path, metavar="OUT", help="for --paper: a .png, .pdf or .svg file")
    return parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    arguments = parser.parse_args(argv)
    kind = next(kind for kind in _FLAGS if getattr(arguments, kind))
    for flag in sorted({flag for flags in _FLAGS.values() for flag in flags} - {*_FLAGS[kind]}):
        if getattr(arguments, flag) is not None:
            parser.error(f"--{flag.replace('_', '-')} doesn't go with --{kind}.")
    if arguments.model and arguments.predictions:
        parser.error("--model makes the predictions. Leave --predictions out.")
    if kind == "table" and arguments.model and not arguments.text:
        parser.error("--model needs --text, the column that it reads.")
    if kind == "table" and not arguments.target:
        parser.error("--table needs --target, the column of classes.")
    if conditions := arguments.where:
        arguments.where = dict(conditions)
        if len(arguments.where) < len(conditions):
            parser.error("--where takes each column once.")
    if arguments.plot and arguments.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        parser.error("--plot must end in .png, .pdf or .svg.")
    return arguments


def _check_outputs(arguments: argparse.Namespace, inputs: Iterable[Path]) -> tuple[Path, ...]:
    outputs = tuple(path for flag in _OUTPUTS if (path := getattr(arguments, flag)))
    check_outputs(outputs, list(filter(Path.is_file, inputs)))
    return outputs


def _given(arguments: argparse.Namespace, flags: Iterable[str]) -> dict[str, Any]:
    return {flag: value for flag in flags if (value := getattr(arguments, flag)) is not None}


def _own_model(name: str, outputs: Sequence[Path]) -> OwnModel:
    from rdbench_jax.runs.classifying import classify
    from rdbench_jax.runs.opening import open_model

    model, files, _ = open_model(name)
    check_outputs(outputs, files)
    return OwnModel(functools.partial(classify, model), name if model.is_imported else "")


def _run(argv: list[str]) -> None:
    arguments = _parse(argv)
    settings = _given(arguments, _SETTINGS)
    contents = {}
    if arguments.images:
        outputs = _check_outputs(arguments, _given(arguments, ("images", "words")).values())
        from rdbench_jax.auditing.images.audit import Request, audit_images

        request = Request(arguments.images, **_given(arguments, _FLAGS["images"]))
        own = _own_model(arguments.model, outputs) if arguments.model else None
        report, groups_table = audit_images(request, outputs, own)
        if groups_table:
            contents[arguments.groups] = groups_table.encode()
    elif arguments.features:
        _check_outputs(arguments, [arguments.features])
        from rdbench_jax.auditing.features.audit import audit_features

        chosen = {"attributes": arguments.attribute} if arguments.attribute else {}
        report = audit_features(arguments.features, **chosen)
    elif arguments.model:
        own = _own_model(arguments.model, _check_outputs(arguments, [arguments.table]))
        from rdbench_jax.auditing.table.text_model import audit_text_model

        named = arguments.target, arguments.attribute or ()
        report = audit_text_model(arguments.table, *named, own, **settings)
    elif arguments.table:
        _check_outputs(arguments, [arguments.table])
        from rdbench_jax.auditing.table.audit import audit_table

        report = audit_table(
            arguments.table, arguments.target, arguments.attribute or (), **settings
        )
    else:
        from rdbench_jax.auditing import paper

        _check_outputs(arguments, paper.find_tables(arguments.data_dir).values())
        report = paper.compare_data_sets(arguments.data_dir, **settings)
        if arguments.plot:
            contents[arguments.plot] = paper.picture(report, arguments.plot.suffix[1:].lower())
    if arguments.json:
        contents[arguments.json] = (
            f"{json.dumps(report.json, indent=2, allow_nan=False)}\n".encode()
        )
    if arguments.html:
        contents[arguments.html] = page.render_page(report.title, report.sections()).encode()
    write_outputs(contents)
    command.show(report.text if arguments.verbose or arguments.paper else report.brief)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    # Counting needs no accelerator, and starting one would take most of its memory.
    may_need_one = ("--images", "--features", "--model", "--flagfile")
    if not any(argument.startswith(may_need_one) for argument in sys.argv):
        jax.config.update("jax_platforms", "cpu")
    command.launch(main)
