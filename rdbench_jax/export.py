"""Writes a finished model as a file: python -m rdbench_jax.export --model=RUN --out=FILE"""

import logging
from collections.abc import Sequence

from rdbench_jax._core import escape
from rdbench_jax._platform import command
from rdbench_jax.runs.exports import FORMS, export
from rdbench_jax.runs.opening import add_model_flags, model_from_flags

__all__ = ["main"]

_log = logging.getLogger("rdbench_jax")


def _run(argv: list[str]) -> None:
    parser = command.make_parser("export", "Writes a finished model for use elsewhere.")
    add_model_flags(parser)
    parser.add_argument(
        "--out", required=True, help="the folder, or else the .safetensors file, to write"
    )
    parser.add_argument(
        "--form",
        choices=list(FORMS),
        default="whole",
        help="transformers and onnx write a folder for pipeline() or ONNX Runtime. The others "
        "write a file: whole (the default) for predict and load_model, linear for PyTorch's "
        "nn.Linear on a features file, and torch for a ResNet or a ViT under its original names",
    )
    arguments = parser.parse_args(argv)
    export(model_from_flags(arguments), arguments.out, arguments.form)
    _log.info(escape.terminal(f"Wrote {arguments.out}."))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    command.launch(main)
