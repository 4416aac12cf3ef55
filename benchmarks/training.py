"""Training steps: beside PyTorch, and with and without each modifier."""

from typing import Any

import jax
from ml_collections import ConfigDict

from benchmarks.our_loop import colored_digits, our_loop, photographs
from benchmarks.rival import torch_device
from benchmarks.timing import Unavailable, compare
from rdbench_jax._platform import devices
from rdbench_jax.configuration import load_config


def _configure(name: str, fields: dict[str, Any]) -> ConfigDict:
    """Chooses the devices as the command line does. Call it before any JAX work."""
    config = load_config(name, fields)
    devices.split_cpu([config])
    return config


def lff(rounds: int) -> None:
    config, dataset = _configure("cmnist_did:method=lff", {"train.steps": 300}), colored_digits()
    contenders = {"ours": our_loop(config, dataset)}
    if device := torch_device():
        from benchmarks.torch_loops import lff_step, timed

        contenders["PyTorch"] = timed(lff_step(dataset, 256, device), 300, device)
    compare("LfF on Colored MNIST, batch 256", contenders, rounds)


def _resnet(name: str, side: int, batch_size: int, rounds: int, dtype: str = "float32") -> None:
    fields = {"train.batch_size": batch_size, "train.dtype": dtype}
    config = _configure(f"cmnist_did:method=erm,model={name}", fields)
    config.train.steps = steps = 5 if jax.default_backend() == "cpu" else 100
    dataset = photographs(side, num_classes=10, count=8 * batch_size)
    contenders = {"ours": our_loop(config, dataset)}
    if device := torch_device():
        from benchmarks import torch_models
        from benchmarks.torch_loops import erm_step, timed

        for title, channels_last in (("PyTorch", False), ("PyTorch, channels last", True)):
            model, mixed = getattr(torch_models, name)(), dtype == "bfloat16"
            step = erm_step(model, dataset, batch_size, device, channels_last, mixed)
            contenders[title] = timed(step, steps, device)
    compare(f"{name}, {side} px, batch {batch_size}, {dtype}", contenders, rounds)


def resnet18(rounds: int) -> None:
    _resnet("resnet18", 64, 64, rounds)


def resnet20(rounds: int) -> None:
    _resnet("resnet20", 32, 128, rounds)


def resnet50(rounds: int) -> None:
    if jax.default_backend() == "cpu":
        raise Unavailable("it is for accelerators")
    _resnet("resnet50", 224, 64, rounds, "bfloat16")


def bfr(rounds: int) -> None:
    configs = [
        _configure(f"celeba_bfr:scale=small,method={method}", {"train.steps": 10})
        for method in ("group_dro+bfr", "group_dro")
    ]
    dataset = photographs(64, num_classes=2)
    contenders = {config.method: our_loop(config, dataset) for config in configs}
    # Many short rounds, because the difference is smaller than the machine's drift.
    compare("The small CNN, 64 px, batch 128", contenders, 8 * rounds)


def did(rounds: int) -> None:
    configs = [
        _configure(f"cmnist_did:method={method}", {"train.steps": 200})
        for method in ("lff+did", "lff")
    ]
    dataset = colored_digits()
    contenders = {config.method: our_loop(config, dataset) for config in configs}
    compare("Colored MNIST, batch 256", contenders, 2 * rounds)
