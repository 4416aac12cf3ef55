"""PyTorch at its best without a compiler: inputs ready in float tensors, and fused Adam."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks import torch_models
from rdbench_jax.data.dataset import Dataset

torch.set_flush_denormal(True)  # as XLA does


def _tensors(dataset: Dataset) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = np.array(dataset.prepare(dataset.train.inputs), np.float32)
    return torch.from_numpy(inputs), torch.from_numpy(dataset.train.labels).long()


def _batches(size: int, batch_size: int) -> Iterator[torch.Tensor]:
    for _ in itertools.count():
        yield from torch.randperm(size)[: size - size % batch_size].split(batch_size)


def _descend(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def erm_step(
    model: nn.Module, dataset: Dataset, batch_size: int, channels_last: bool
) -> Callable[[], None]:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    images, labels = _tensors(dataset)
    images = images.permute(0, 3, 1, 2).contiguous(memory_format=layout)
    model = model.to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    batches = _batches(len(labels), batch_size)

    def step() -> None:
        rows = next(batches)
        _descend(optimizer, cross_entropy(model(images[rows]), labels[rows]))

    return step


def lff_step(dataset: Dataset, batch_size: int) -> Callable[[], None]:
    images, labels = _tensors(dataset)
    networks = nn.ModuleList([torch_models.mlp(), torch_models.mlp()])
    optimizer = torch.optim.Adam(networks.parameters(), fused=True)
    table, batches = torch.full((2, len(labels)), -1.0), _batches(len(labels), batch_size)

    def step() -> None:
        rows = next(batches)
        x, y = images.index_select(0, rows), labels[rows]
        losses = torch.stack([cross_entropy(net(x), y, reduction="none") for net in networks])
        with torch.no_grad():
            previous = table[:, rows]
            table[:, rows] = torch.where(previous < 0, losses, 0.7 * previous + 0.3 * losses)
            maxima = torch.zeros(2, 10).scatter_reduce_(1, labels.expand(2, -1), table, "amax")
            b, d = table[:, rows] / maxima[:, y]
        gce = -torch.expm1(-0.7 * losses[0]) / 0.7
        _descend(optimizer, (gce + b / (b + d + 1e-8) * losses[1]).mean())

    return step
