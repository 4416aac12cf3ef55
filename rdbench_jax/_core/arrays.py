"""Argument checks and masked, cross-device reductions behind the pure functions.

Shapes and types are always checked. Values can only be checked when they are concrete, so each
check also returns a traced flag, with which the caller turns its result into NaN under `jit`.
"""

import dataclasses
import numbers
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.names import Numbered, number

AxisName = Hashable | None
Tree = TypeVar("Tree")

# TPUs multiply float32 matrices in bfloat16 unless told otherwise.
EXACT = jax.lax.Precision.HIGHEST

_MOST_GROUPS_FOR_MATMUL = 128
_MOST_GROUPS = 2**24


def is_concrete(*values: Any) -> bool:
    return not any(isinstance(value, jax.core.Tracer) for value in values)


def require(condition: ArrayLike, message: str) -> jax.Array:
    """Raises if a concrete condition fails; returns a traced one for `nan_unless`."""
    if is_concrete(condition) and not np.all(condition):
        raise ValueError(message)
    return jnp.all(condition)


@jax.jit
def nan_unless(valid: ArrayLike, value: jax.Array) -> jax.Array:
    # A product, not a `where`, so that the gradient is NaN too. Apply it last: XLA can lose a NaN
    # in a product with a boolean, in a long `min` or `max`, and in `exp`.
    return value * jnp.where(valid, 1.0, jnp.nan).astype(value.dtype)


def is_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Real | np.bool_)


def as_array(value: Any) -> Any:
    """Leaves concrete values concrete inside `jit`, where `jnp.asarray` would trace them."""
    if isinstance(value, jax.Array):
        return value
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:  # a list of traced numbers
        return jnp.asarray(value)
    # pandas hands over its nullable numbers, and frames of mixed types, as objects.
    if array.dtype == object and all(map(is_number, array.flat)):
        return np.array(array.tolist())
    return array


def unwrappable(value: Any) -> Any:
    """Turns NumPy integers into floats if they, or a sum of two, would wrap in JAX's 32 bits."""
    if not (isinstance(value, np.ndarray | np.integer) and value.dtype.kind in "iu"):
        return value
    is_large = max(int(value.max(initial=0)), -int(value.min(initial=0))) >= 2**30
    is_narrowed = jax.dtypes.canonicalize_dtype(np.int64) != np.int64
    return value.astype(np.float64) if is_large and is_narrowed else value


def without_masked(value: Any, where: ArrayLike | None) -> Any:
    """`as_array`, with zeros in the masked rows if they alone keep it from being numbers.

    With a missing value in it, a pandas column of numbers or booleans can arrive as objects.
    """
    array = as_array(value)
    if where is None or array.ndim == 0 or array.dtype.kind not in "OUT":
        return array
    cells, mask = np.array(value, object), as_mask(where, len(array))
    if is_concrete(mask):
        cells[~np.asarray(mask)] = False
    elif not any(isinstance(cell, str) for cell in cells.flat):
        # Under a traced mask any row may count, so what is missing must spoil the result.
        cells[~np.vectorize(is_number, otypes=[bool])(cells)] = np.nan
    filled = as_array(cells)
    return array if filled.dtype == object else filled


def as_float(name: str, value: ArrayLike, axes: str, where: ArrayLike | None = None) -> jax.Array:
    """Checks the rank against `axes`, such as "N, D", and widens to at least float32."""
    array = without_masked(value, where)
    if array.dtype.kind in "OUT":
        raise ValueError(f"{name} must hold numbers, with none missing, got {array.dtype}.")
    array = jnp.asarray(unwrappable(array))
    if array.ndim != len(axes.split(",")):
        raise ValueError(f"{name} must have shape [{axes}], got {array.shape}.")
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def as_integers(name: str, value: ArrayLike, length: int | None = None) -> Any:
    array = as_array(value)
    if array.ndim != 1 or length not in (None, len(array)):
        expected = "N" if length is None else length
        raise ValueError(f"{name} must have shape [{expected}], got {array.shape}.")
    if array.dtype.kind not in "iub":
        raise ValueError(f"{name} must hold integers, got {array.dtype}.")
    return array


def as_mask(where: ArrayLike | None, length: int) -> Any:
    if where is None:
        return np.ones(length, bool)
    mask = as_array(where)
    if mask.shape != (length,) or mask.dtype != bool:
        raise ValueError(
            f"where must be a boolean mask of shape [{length}], got {mask.dtype} {mask.shape}."
        )
    return mask


def whole_numbers(name: str, value: Any, where: ArrayLike | None) -> Any:
    """Integers again, where masked missing values have turned them into floats or objects."""
    array = without_masked(value, where)
    if where is None or array.ndim != 1 or array.dtype.kind != "f":
        return array
    mask, xp = as_mask(where, len(array)), np if is_concrete(array) else jnp
    array = xp.asarray(array)
    whole = (array == xp.round(array)) & (xp.abs(array) < np.float32(2**31))
    if is_concrete(array, mask) and (others := array[~whole & np.asarray(mask)]).size:
        raise ValueError(
            f"{name} must hold integers, found {others[0]}. Mask missing values with where=."
        )
    return xp.where(whole, array, -1).astype(np.int32)


def number_words(
    name: str,
    value: Any,
    where: ArrayLike | None,
    size: int | None = None,
    known: Sequence[str] = (),
) -> Numbered:
    """Integer codes for a list of words. Anything else is passed on, for the checks that follow."""
    array = whole_numbers(name, value, where)
    if array.ndim != 1 or array.dtype.kind not in "OUT":
        return Numbered(array)
    return number(name, value, as_mask(where, len(array)), size, known)


class Indices(NamedTuple):
    values: jax.Array  # [N]; 0 where masked or out of range, so always safe to index with
    size: int
    in_range: jax.Array  # [N]; masked examples count as in range


def index_bound(name: str, array: Any, mask: Any, size: int | None, size_name: str) -> int:
    """Checks that concrete, unmasked entries lie in [0, size), and infers a missing size."""
    if size is not None and not (isinstance(size, int | np.integer) and size >= 1):
        raise ValueError(f"{size_name} must be a positive integer, static under jit; got {size}.")
    if is_concrete(array, mask):
        values, used = np.asarray(array), np.asarray(mask)
        lowest, highest = (int(end(values, where=used, initial=0)) for end in (np.min, np.max))
        size = highest + 1 if size is None else size
        if lowest < 0 or highest >= size:
            raise ValueError(
                f"{name} must lie in [0, {size_name}) = [0, {size}), found {lowest or highest}. "
                "Renumber them from 0, or mask such examples with where=."
            )
    elif size is None:
        raise ValueError(f"Pass {size_name}=: it cannot be inferred under jit, vmap or pmap.")
    return int(size)


def as_indices(name: str, value: ArrayLike, mask: Any, size: int | None, size_name: str) -> Indices:
    if not (is_concrete(mask) and np.all(mask)) and as_array(value).shape == mask.shape:
        value = whole_numbers(name, value, mask)
    array = as_integers(name, value, len(mask))
    size = index_bound(name, array, mask, size, size_name)
    if isinstance(array, np.ndarray) and array.itemsize > 4:
        # Under a traced mask nothing has checked them, and 32 bits could wrap them into range.
        array = np.minimum(array, size).astype(np.int64).clip(-1)
    values, in_range = _clamp(array, mask, size)
    return Indices(values, size, in_range)


@jax.jit
def _clamp(array: jax.Array, mask: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    values = array if array.dtype.itemsize > 4 else array.astype(jnp.int32)
    inside = (values >= 0) & (values < size)
    return jnp.where(mask & inside, values, 0).astype(jnp.int32), inside | ~mask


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


def check_table_size(num_classes: int, num_attributes: int) -> None:
    if num_classes * num_attributes > _MOST_GROUPS:
        raise ValueError(
            f"{num_classes} classes x {num_attributes} attribute values exceed the limit of "
            f"{_MOST_GROUPS} groups. Number both from 0, without gaps."
        )


def number_groups(
    labels: Any,
    attributes: Any,
    num_classes: int | None,
    num_attributes: int | None,
    where: ArrayLike | None,
) -> tuple[Any, Any, tuple[tuple[str, ...], ...]]:
    """Labels and attributes as integers, and the words that each of them were."""
    labels, classes = number_words("labels", labels, where, num_classes)
    attributes, values = number_words("attributes", attributes, where, num_attributes)
    return labels, attributes, (classes, values)


def group_examples(
    labels: ArrayLike,
    attributes: ArrayLike,
    num_classes: int | None,
    num_attributes: int | None,
    where: ArrayLike | None,
    axis_name: AxisName,
) -> Grouping:
    labels, attributes, _ = number_groups(labels, attributes, num_classes, num_attributes, where)
    mask = as_mask(where, len(as_integers("labels", labels)))
    y = as_indices("labels", labels, mask, num_classes, "num_classes")
    s = as_indices("attributes", attributes, mask, num_attributes, "num_attributes")
    check_table_size(y.size, s.size)
    valid = everywhere(y.in_range & s.in_range, axis_name)
    groups = y.values * s.size + s.values
    return Grouping(groups, jnp.asarray(mask), valid, (y.size, s.size), axis_name)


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
