"""A frozen backbone's pass over image files, from their names to their features."""

import itertools
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.our_loop import photographs, write_jpegs
from benchmarks.rival import torch_device
from benchmarks.timing import compare, stopwatch
from rdbench_jax._platform import devices
from rdbench_jax.configuration import load_config
from rdbench_jax.data.dataset import Split
from rdbench_jax.data.images.pixels import Framing
from rdbench_jax.data.images.store import open_images
from rdbench_jax.methods.networks import Networks
from rdbench_jax.runs.backbone_pass import BackbonePass, example_digests, run_passes

_SIDE = 224


def _frozen_pass(model: str, twin: str, count: int, rounds: int) -> None:
    config = load_config(f"dogs_cats_bfr:scale=frozen,method=erm,model={model}")
    dataset = photographs(_SIDE, num_classes=2, count=16)
    frozen = Networks(config, dataset).backbone
    backbone_pass = BackbonePass(frozen, dataset.prepare, *frozen.versions[0])
    with tempfile.TemporaryDirectory() as folder:
        paths = write_jpegs(Path(folder), count, 500, 375)

        def ours() -> None:
            with (
                tempfile.TemporaryDirectory() as cache,
                mock.patch.dict(os.environ, RDBENCH_CACHE_DIR=cache),
            ):
                (pixels,), _ = open_images(
                    Path(folder), [paths], Framing(_SIDE), config.data.memory_limit_mb
                )
                split = Split({"image": pixels}, *np.zeros((2, count), np.int32))
                run_passes([backbone_pass], split, example_digests(split), "benchmark")

        contenders = {"ours": stopwatch(ours)}
        if device := torch_device():
            from benchmarks import torch_loops, torch_models

            network = getattr(torch_models, twin)()
            engines = {"PyTorch": torch_loops.in_torch(network, device)}
            if device == "cpu":
                engines["ONNX Runtime"] = torch_loops.in_onnx_runtime(network, _SIDE)
            # The usual size, and ours on a CPU.
            for (name, engine), size in itertools.product(engines.items(), (64, 4)):
                theirs = torch_loops.feature_pass(engine, paths, _SIDE, size, device)
                contenders[f"{name}, batch {size}"] = stopwatch(theirs)
        compare(
            f"{twin}, frozen, on {count} JPEGs of 500 x 375 at {_SIDE} px, on {devices.describe()}",
            contenders,
            max(2, rounds // 2),
        )


def frozen_resnet18(rounds: int) -> None:
    _frozen_pass("resnet18", "resnet18", 256, rounds)


def frozen_dinov2(rounds: int) -> None:
    _frozen_pass("vit", "dinov2", 64, rounds)
