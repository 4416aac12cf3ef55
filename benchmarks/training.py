"""Training steps: beside PyTorch, and with and without each modifier."""

from ml_collections import ConfigDict

from benchmarks.our_loop import colored_digits, our_loop, photographs
from benchmarks.timing import compare, stopwatch
from rdbench_jax._platform import devices
from rdbench_jax.configuration import load_config


def _configure(name: str, fields: dict[str, int]) -> ConfigDict:
    """Chooses the devices as the command line does. Call it before any JAX work."""
    config = load_config(name, fields)
    devices.split_cpu([config])
    return config


def lff(rounds: int) -> None:
    from benchmarks.torch_loops import lff_step

    config, dataset = _configure("cmnist_did:method=lff", {"train.steps": 300}), colored_digits()
    contenders = {
        "ours": our_loop(config, dataset),
        "PyTorch": stopwatch(lff_step(dataset, 256), 300),
    }
    compare("LfF on Colored MNIST, batch 256", contenders, rounds)


def _resnet(name: str, side: int, batch_size: int, rounds: int) -> None:
    from benchmarks import torch_loops, torch_models

    steps = 5
    fields = {"train.steps": steps, "train.batch_size": batch_size}
    config = _configure(f"cmnist_did:method=erm,model={name}", fields)
    dataset = photographs(side, num_classes=10)
    contenders = {"ours": our_loop(config, dataset)}
    for title, channels_last in (("PyTorch", False), ("PyTorch, channels last", True)):
        step = torch_loops.erm_step(
            getattr(torch_models, name)(), dataset, batch_size, channels_last
        )
        contenders[title] = stopwatch(step, steps)
    compare(f"{name}, {side} px, batch {batch_size}", contenders, rounds)


def resnet18(rounds: int) -> None:
    _resnet("resnet18", 64, 64, rounds)


def resnet20(rounds: int) -> None:
    _resnet("resnet20", 32, 128, rounds)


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
