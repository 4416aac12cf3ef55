"""Fills a backbone's variables from the tensors of its PyTorch original."""

import fnmatch
from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from rdbench_jax.errors import UserError
from rdbench_jax.models.checkpoint import read_tensors
from rdbench_jax.models.classifier import Backbone

# PyTorch's kernels are [out, in] and [out, in, height, width].
_KERNEL_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}
_SHOWN = 3


def pretrained_variables(
    backbone: Backbone, weights: str, templates: Mapping[str, Any]
) -> dict[str, Any]:
    """A float32 array for each leaf of `templates`, the backbone's {collection: tree}."""
    tensors = backbone.unpacked(read_tensors(weights))
    backbone.check_weights(weights, tensors.keys())
    leaves = traverse_util.flatten_dict(dict(templates))
    stored = {backbone.plain_name(name): name for name in tensors}
    wanted = {path: backbone.torch_name(path[1:]) for path in leaves}
    missing = [name for name in wanted.values() if name not in stored]
    used = {stored[name] for name in wanted.values() if name in stored}
    left_over = [
        name
        for name in tensors.keys() - used
        if not any(fnmatch.fnmatchcase(backbone.plain_name(name), p) for p in backbone.UNUSED)
    ]
    arrays, misshapen, unusable = {}, [], []
    for path, name in wanted.items():
        if name in missing:
            continue
        array = tensors[stored[name]]
        if path[-1].endswith("kernel"):
            array = array.transpose(_KERNEL_AXES.get(array.ndim))
        arrays[path] = np.ascontiguousarray(array, np.float32)
        if array.shape != leaves[path].shape:
            misshapen.append(f"{name} {list(tensors[stored[name]].shape)}")
        elif not (jnp.issubdtype(array.dtype, jnp.floating) and np.isfinite(arrays[path]).all()):
            unusable.append(name)
    faults = {
        "missing": missing,
        "left over": left_over,
        "of another shape": misshapen,
        "not finite floats": unusable,
    }
    if any(faults.values()):
        found = "; ".join(_summary(fault, names) for fault, names in faults.items() if names)
        raise UserError(
            f"The tensors of {weights} don't fit {type(backbone).__name__}: {found}. Choose the "
            f"model that they are for, or weights laid out like {backbone.PRETRAINED}."
        )
    return traverse_util.unflatten_dict(arrays)


def torch_tensors(backbone: Backbone, variables: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The way back: the backbone's {collection: tree}, by `torch_name` and in PyTorch's layout."""
    tensors = {}
    for path, array in traverse_util.flatten_dict(dict(variables)).items():
        if path[-1].endswith("kernel"):
            array = np.transpose(array, np.argsort(_KERNEL_AXES[array.ndim]))
        tensors[backbone.torch_name(path[1:])] = np.ascontiguousarray(array)
    return tensors


def _summary(fault: str, names: Collection[str]) -> str:
    shown = ", ".join(repr(name[:80]) for name in sorted(names)[:_SHOWN])
    return f"{len(names)} {fault} ({shown}{', ...' if len(names) > _SHOWN else ''})"
