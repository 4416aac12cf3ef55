"""PyTorch at its best without a compiler: inputs ready in float tensors, and fused Adam."""

import functools
import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

from benchmarks import torch_models
from benchmarks.timing import Contender, stopwatch
from rdbench_jax._platform.prefetch import usable_cores
from rdbench_jax.data.dataset import Dataset
from rdbench_jax.data.images.pixels import Framing, decode_files
from rdbench_jax.models.classifier import Backbone

torch.set_flush_denormal(True)  # as XLA does
torch.backends.cudnn.benchmark = True  # likewise

Engine = Callable[[torch.Tensor], object]  # runs a backbone over a batch [N, 3, H, W]


def _tensors(dataset: Dataset, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = np.array(dataset.prepare(dataset.train.inputs), np.float32)
    return torch.tensor(inputs, device=device), torch.tensor(
        dataset.train.labels, device=device
    ).long()


def _batches(size: int, batch_size: int, device: str) -> Iterator[torch.Tensor]:
    for _ in itertools.count():
        yield from torch.randperm(size, device=device)[: size - size % batch_size].split(batch_size)


def _descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def timed(step: Callable[[], None], steps: int, device: str) -> Contender:
    def work() -> None:
        for _ in range(steps):
            step()
        torch.get_device_module(device).synchronize()

    return lambda: stopwatch(work)() / steps


def erm_step(
    model: nn.Module,
    dataset: Dataset,
    batch_size: int,
    device: str,
    channels_last: bool,
    mixed: bool = False,
) -> Callable[[], None]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    images, labels = _tensors(dataset, device)
    images = images.permute(0, 3, 1, 2).contiguous(memory_format=layout)
    model = model.to(device, memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    batches = _batches(len(labels), batch_size, device)

    def step() -> None:
        rows = next(batches)
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            loss = cross_entropy(model(images[rows]), labels[rows])
        _descend(optimizer, loss)

    return step


def in_torch(model: nn.Module, device: str) -> Engine:
    model = model.to(device, memory_format=torch.channels_last).eval()
    return lambda images: model(images).cpu()


def in_onnx_runtime(model: nn.Module, side: int) -> Engine:
    import onnxruntime

    graph, example = io.BytesIO(), (torch.zeros(2, 3, side, side),)
    names = {"input_names": ["images"], "dynamic_axes": {"images": [0]}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), example, graph, dynamo=False, **names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    # Idle threads that spin would take the cores from the loader, and from the next contender.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    return lambda images: session.run(None, {"images": images.contiguous().numpy()})


def feature_pass(
    model: Engine, paths: Sequence[str], side: int, batch_size: int, device: str
) -> Callable[[], None]:
    """With a loader's workers, which decode as ours do and are kept between passes."""
    decode = functools.partial(decode_files, framing=Framing(side, 1.0, True))
    options = {"num_workers": usable_cores(), "persistent_workers": True}
    loader = DataLoader(
        paths, batch_size, collate_fn=decode, multiprocessing_context="spawn", **options
    )
    mean, std = (torch.tensor(part, device=device) for part in Backbone.pixel_statistics(""))

    @torch.inference_mode()
    def run() -> None:
        for squares, _ in loader:
            images = (torch.as_tensor(squares, device=device) / 255 - mean) / std
            model(images.permute(0, 3, 1, 2))

    return run


def lff_step(dataset: Dataset, batch_size: int, device: str) -> Callable[[], None]:
    images, labels = _tensors(dataset, device)
    networks = nn.ModuleList([torch_models.mlp(), torch_models.mlp()]).to(device)
    optimizer = torch.optim.Adam(networks.parameters(), fused=True)
    table, batches = (
        torch.full((2, len(labels)), -1.0, device=device),
        _batches(len(labels), batch_size, device),
    )

    def step() -> None:
        rows = next(batches)
        x, y = images.index_select(0, rows), labels[rows]
        losses = torch.stack([cross_entropy(net(x), y, reduction="none") for net in networks])
        with torch.no_grad():
            previous = table[:, rows]
            table[:, rows] = torch.where(previous < 0, losses, 0.7 * previous + 0.3 * losses)
            maxima = table.new_zeros(2, 10).scatter_reduce_(1, labels.expand(2, -1), table, "amax")
            b, d = table[:, rows] / maxima[:, y]
        gce = -torch.expm1(-0.7 * losses[0]) / 0.7
        _descend(optimizer, (gce + b / (b + d + 1e-8) * losses[1]).mean())

    return step
