"""Reductions over groups and devices, and arithmetic whose gradient stays finite."""

import dataclasses
from collections.abc import Hashable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

AxisName = Hashable | None
Tree = TypeVar("Tree")

# TPUs multiply float32 matrices in bfloat16 unless told otherwise.
EXACT = jax.lax.Precision.HIGHEST

_MOST_GROUPS_FOR_MATMUL = 128


@jax.jit
def nan_unless(valid: ArrayLike, value: jax.Array) -> jax.Array:
    # A product, not a `where`, so that the gradient is NaN too. Apply it last: XLA can lose a NaN
    # in a product with a boolean, in a long `min` or `max`, and in `exp`.
    return value * jnp.where(valid, 1.0, jnp.nan).astype(value.dtype)


def total(tree: Tree, axis_name: AxisName) -> Tree:
    """Sums over the devices of `axis_name`, if there is one."""
    return tree if axis_name is None else jax.lax.psum(tree, axis_name)


def gather(rows: jax.Array, axis_name: AxisName) -> jax.Array:
    """`all_gather` as a sum, whose result `shard_map` knows to be the same on every device."""
    is_here = jnp.arange(jax.lax.psum(1, axis_name)) == jax.lax.axis_index(axis_name)
    placed = jnp.where(is_here[:, None, None], rows, 0)
    return jax.lax.psum(placed, axis_name).reshape(-1, rows.shape[1])


def example_keys(key: jax.Array, size: int, axis_name: AxisName) -> jax.Array:
    """A key for each example, by its place in the global batch, whatever the devices."""
    first = 0 if axis_name is None else jax.lax.axis_index(axis_name) * size
    return jax.vmap(jax.random.fold_in, (None, 0))(key, first + jnp.arange(size))


def everywhere(flags: jax.Array, axis_name: AxisName) -> jax.Array:
    return total(jnp.sum(~flags), axis_name) == 0


def centre(rows: jax.Array, mask: jax.Array, axis_name: AxisName) -> tuple[jax.Array, jax.Array]:
    """Rows [N, D] minus their mean, and that mean. Masked rows and constant columns become 0."""
    mask, size = mask[:, None], total(mask.sum(), axis_name)
    rows = jnp.where(mask, rows, 0)
    fixed = jax.lax.stop_gradient(rows)
    peaks = jnp.max(jnp.stack([-fixed, fixed]), axis=1, where=mask, initial=-jnp.inf)
    if axis_name is not None:
        peaks = jax.lax.pmax(peaks, axis_name)
    # A rounded mean would leave a large constant column a residue, which passes for variance.
    rough = divide_or_zero(total(fixed.sum(axis=0), axis_name), size)
    rough = jnp.where(-peaks[0] == peaks[1], peaks[1], rough)
    residuals = jnp.where(mask, rows - rough, 0)
    correction = divide_or_zero(total(residuals.sum(axis=0), axis_name), size)
    return jnp.where(mask, residuals - correction, 0), rough + correction


def sum_by_group(values: jax.Array, groups: jax.Array, num_groups: int) -> jax.Array:
    """Sums the rows of `values` [N, ...] into [num_groups, ...]."""
    if num_groups <= _MOST_GROUPS_FOR_MATMUL and jnp.issubdtype(values.dtype, jnp.floating):
        # Unlike a scatter, a product suits TPUs, repeats on GPUs and rounds well over many rows.
        members = jax.nn.one_hot(groups, num_groups, dtype=values.dtype)
        return jnp.tensordot(members, values, axes=(0, 0), precision=EXACT)
    return jax.ops.segment_sum(values, groups, num_groups)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Grouping:
    """Examples assigned to the cells of a [K, A] table."""

    groups: jax.Array  # [N]; label * A + attribute
    mask: jax.Array  # [N]
    valid: jax.Array  # whether every unmasked index on every device is in range
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    axis_name: AxisName = dataclasses.field(metadata={"static": True})

    @jax.jit
    def sum(self, values: jax.Array) -> jax.Array:
        """Sums [N, ...] into [K, A, ...] over all devices. Masked rows may hold anything."""
        mask = self.mask.reshape((-1,) + (1,) * (values.ndim - 1))
        sums = sum_by_group(jnp.where(mask, values, 0), self.groups, self.shape[0] * self.shape[1])
        return total(sums, self.axis_name).reshape(self.shape + values.shape[1:])

    def counts(self) -> jax.Array:
        return self.sum(jnp.ones_like(self.groups))


@jax.jit
def divide_or_zero(numerator: ArrayLike, denominator: ArrayLike) -> jax.Array:
    """A quotient that is 0, with a finite gradient, where the denominator is 0."""
    empty = jnp.asarray(denominator) == 0
    return jnp.asarray(numerator) / jnp.where(empty, 1, denominator) * ~empty


def safe_sqrt(value: jax.Array) -> jax.Array:
    """A square root whose gradient at 0 is 0."""
    zero = value == 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, value)))


def safe_norm(vectors: jax.Array) -> jax.Array:
    return safe_sqrt(jnp.sum(vectors**2, axis=-1))


def materialize(array: jax.Array) -> jax.Array:
    """The identity, with its result written to memory. Not for arrays that need a gradient.

    Fused into a reshape or a gather, cheap arithmetic is redone element by element, without
    vector instructions. `optimization_barrier` is dropped before fusion, but a loop isn't, so the
    array passes through one that never runs.
    """
    if jax.default_backend() != "cpu":
        return array
    never = jax.lax.optimization_barrier(jnp.zeros((), jnp.int32))
    return jax.lax.fori_loop(0, never, lambda _, value: value + value, array)
