"""The flags by which a command names a finished model."""

import argparse

from rdbench_jax.configuration import load_config
from rdbench_jax.runs.opening import Opened, open_model


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a finished run's folder, or an exported .safetensors file")
    add("--weights", help="where the backbone of a run with scale=frozen has moved to")
    add("--data-dir", help="where the data of a run by an earlier version has moved to")
    add("--config", help="a config file that registers your own parts; its fields are not used")


def model_from_flags(arguments: argparse.Namespace) -> Opened:
    if arguments.config:
        load_config(arguments.config)
    return open_model(arguments.model, arguments.data_dir, arguments.weights)
