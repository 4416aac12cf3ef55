"""Training steps: beside PyTorch, and with and without each modifier."""

from benchmarks.our_loop import colored_digits, our_loop, photographs
from benchmarks.timing import compare, stopwatch
from rdbench_jax.configuration import load_config


def lff(rounds: int) -> None:
    from benchmarks.torch_loops import lff_step

    dataset, config = colored_digits(), load_config("cmnist_did:method=lff", {"train.steps": 300})
    contenders = {
        "ours": our_loop(config, dataset),
        "PyTorch": stopwatch(lff_step(dataset, 256), 300),
    }
    compare("LfF on Colored MNIST, batch 256", contenders, rounds)


def _resnet(name: str, side: int, batch_size: int, rounds: int) -> None:
    from benchmarks import torch_loops, torch_models

    dataset, steps = photographs(side, num_classes=10), 5
    fields = {"train.steps": steps, "train.batch_size": batch_size}
    contenders = {
        "ours": our_loop(load_config(f"cmnist_did:method=erm,model={name}", fields), dataset)
    }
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
    dataset, fields = photographs(64, num_classes=2), {"train.steps": 20}
    contenders = {
        method: our_loop(load_config(f"celeba_bfr:scale=small,method={method}", fields), dataset)
        for method in ("group_dro+bfr", "group_dro")
    }
    compare("The small CNN, 64 px, batch 128", contenders, 2 * rounds)


def did(rounds: int) -> None:
    dataset, fields = colored_digits(), {"train.steps": 200}
    contenders = {
        method: our_loop(load_config(f"cmnist_did:method={method}", fields), dataset)
        for method in ("lff+did", "lff")
    }
    compare("Colored MNIST, batch 256", contenders, 2 * rounds)
