"""Reads the arguments of the pure functions, and refuses bad ones with a `ValueError`.

Shapes and types are always checked. Values can only be checked when they are concrete, so each
check also returns a traced flag, with which the caller turns its result into NaN under `jit`.
"""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, Grouping, everywhere
from rdbench_jax._core.names import (
    SIGNS,
    Names,
    Numbered,
    check_same_order,
    combine,
    number,
    number_integers,
    number_signed,
    warn_of_unknowns,
)

Shape = Sequence[int | str]  # A letter, such as "N", stands for any size.

_MOST_GROUPS = 2**24


def _insist(assertion: Any, array: Any, expected: Any, message: str) -> None:
    # Unwrapped, so that `chex.disable_asserts()` can't let a bad shape broadcast into a figure.
    # That holds only for an assertion that calls no other: `assert_shape` and `assert_type`.
    try:
        assertion.__wrapped__(array, expected)
    except AssertionError:
        raise ValueError(message.strip()) from None


def check_shape(name: str, array: Any, shape: Shape, remedy: str = "") -> None:
    sizes = [None if isinstance(size, str) else size for size in shape]
    message = f"{name} must have shape [{', '.join(map(str, shape))}], got {array.shape}. {remedy}"
    _insist(chex.assert_shape, array, sizes, message)


def check_type(name: str, array: Any, kind: type[int] | type[bool]) -> None:
    expected = "be a boolean mask" if kind is bool else "hold integers"
    message = f"{name} must {expected}, got {array.dtype}."
    if array.dtype.type is np.timedelta64:  # chex counts durations as integers
        raise ValueError(message)
    _insist(chex.assert_type, array, kind, message)


def is_concrete(*values: Any) -> bool:
    return not any(isinstance(value, jax.core.Tracer) for value in values)


def require(condition: ArrayLike, message: str) -> jax.Array:
    """Raises if a concrete condition fails; returns a traced one for `nan_unless`."""
    if is_concrete(condition) and not np.all(condition):
        raise ValueError(message)
    return jnp.all(condition)


def is_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Real | np.bool_)


def as_array(value: Any) -> Any:
    """Leaves concrete values concrete inside `jit`, where `jnp.asarray` would trace them."""
    if isinstance(value, jax.Array):
        return value
    if np.ma.is_masked(value):
        raise ValueError(
            "A masked array's mask would be ignored. Fill it, and pass where= instead."
        )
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


def as_numbers(name: str, value: Any, shape: Shape, where: ArrayLike | None = None) -> Any:
    array = without_masked(value, where)
    if array.dtype.kind in "OUT":
        raise ValueError(f"{name} must hold numbers, with none missing, got {array.dtype}.")
    check_shape(name, array, shape)
    return array


def as_float(name: str, value: Any, shape: Shape, where: ArrayLike | None = None) -> jax.Array:
    """`as_numbers` on the device, in at least float32."""
    array = jnp.asarray(unwrappable(as_numbers(name, value, shape, where)))
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def as_integers(name: str, value: ArrayLike, length: int | str = "N") -> Any:
    """Booleans count as 0 and 1."""
    array = as_array(value)
    check_shape(name, array, [length])
    if array.dtype != bool:
        check_type(name, array, int)
    return array


def as_mask(where: ArrayLike | None, length: int) -> Any:
    mask = np.ones(length, bool) if where is None else as_array(where)
    check_shape("where", mask, [length])
    check_type("where", mask, bool)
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


def _plain_integers(numbered: Numbered, where: ArrayLike | None) -> tuple[Any, Any] | None:
    """The integers [N] and their mask, if both are concrete and nothing has been numbered yet."""
    values = numbered.codes
    if numbered.names or values.ndim != 1 or values.dtype.kind not in "iu":
        return None
    mask = as_mask(where, len(values))
    return (np.asarray(values), np.asarray(mask)) if is_concrete(values, mask) else None


def number_labels(labels: Any, where: ArrayLike | None, size: int | None) -> Numbered:
    """Words, and the two classes -1 and 1. Any other negative label stays out of range."""
    numbered = number_words("labels", labels, where, size)
    if size in (None, 2) and (plain := _plain_integers(numbered, where)):
        values, mask = plain
        if values.min(initial=0) < 0 and (signed := number_integers(values, mask)).names == SIGNS:
            return signed
    return numbered


def number_column(name: str, value: Any, where: ArrayLike | None = None) -> Numbered:
    """Takes every entry of concrete values for a name, even integers that could be codes."""
    if not is_concrete(value, where):
        raise ValueError(f"{name} must hold integers under jit, vmap and pmap.")
    numbered = number_words(name, value, where)
    if numbered.names:
        return numbered
    values = np.asarray(numbered.codes)
    if values.dtype.kind == "f":
        raise ValueError(
            f"{name} must hold integers, words or intervals, got {values.dtype}. Cut numbers into "
            "intervals with pandas.cut, and fill or mask missing values."
        )
    values = as_integers(name, values)
    numbered = number_integers(values, np.asarray(as_mask(where, len(values))))
    warn_of_unknowns(name, numbered.names)
    return numbered


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def number_frame(frame: Any, where: ArrayLike | None = None, size: int | None = None) -> Numbered:
    """One attribute, whose values are the combinations of a data frame's columns."""
    if not 0 < len(frame.columns) == len(set(frame.columns)):
        raise ValueError("attributes needs one column or more, each with a name of its own.")
    columns = [number_column(f"The attribute {c!r}", frame[c], where) for c in frame.columns]
    return combine(frame, columns, np.asarray(as_mask(where, len(frame))), size)


def _number_attributes(
    value: Any, where: ArrayLike | None, size: int | None, most: int
) -> Numbered:
    """Integers are codes wherever they can be: from 0, and fewer than `most`."""
    if is_frame(value):
        return number_frame(value, where, size)
    numbered = number_words("attributes", value, where, size)
    if not (plain := _plain_integers(numbered, where)):
        return numbered
    values, mask = plain
    if size is not None:
        signed = number_signed(value, values, mask, size)
        return signed if signed.names else numbered
    lowest, highest = (int(end(values, where=mask, initial=0)) for end in (np.min, np.max))
    return number_column("attributes", values, mask) if lowest < 0 or highest >= most else numbered


class Indices(NamedTuple):
    values: jax.Array  # [N]; 0 where masked or out of range, so always safe to index with
    size: int
    in_range: jax.Array  # [N]; masked examples count as in range
    mask: Any  # [N]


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


def as_indices(
    name: str, value: Any, length: int, size: int | None, size_name: str, where: ArrayLike | None
) -> Indices:
    """`length` integers in [0, size). Messages call the size `size_name`."""
    array = as_integers(name, whole_numbers(name, value, where), length)
    mask = as_mask(where, length)
    size = index_bound(name, array, mask, size, size_name)
    if isinstance(array, np.ndarray) and array.itemsize > 4:
        # Under a traced mask nothing has checked them, and 32 bits could wrap them into range.
        array = np.minimum(array, size).astype(np.int64).clip(-1)
    values, in_range = _clamp(array, mask, size)
    return Indices(values, size, in_range, mask)


@jax.jit
def _clamp(array: jax.Array, mask: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    values = array if array.dtype.itemsize > 4 else array.astype(jnp.int32)
    inside = (values >= 0) & (values < size)
    return jnp.where(mask & inside, values, 0).astype(jnp.int32), inside | ~mask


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
) -> tuple[Any, Any, Names]:
    """Labels and attributes as integers, and the names that each of them were."""
    check_same_order(labels, attributes, where)
    labels, classes = number_labels(labels, where, num_classes)
    mask = as_mask(where, len(as_integers("labels", labels)))
    most = _MOST_GROUPS // index_bound("labels", labels, mask, num_classes, "num_classes")
    attributes, values = _number_attributes(attributes, where, num_attributes, most)
    return labels, attributes, (classes, values)


def group_examples(
    labels: ArrayLike,
    attributes: ArrayLike,
    num_classes: int | None,
    num_attributes: int | None,
    where: ArrayLike | None,
    axis_name: AxisName,
) -> tuple[Grouping, Names]:
    """Each example's group, and the names that the labels and attributes were."""
    labels, values, names = number_groups(labels, attributes, num_classes, num_attributes, where)
    length = len(as_integers("labels", labels))
    y = as_indices("labels", labels, length, num_classes, "num_classes", where)
    s = as_indices("attributes", values, length, num_attributes, "num_attributes", where)
    check_table_size(y.size, s.size)
    valid = everywhere(y.in_range & s.in_range, axis_name)
    groups = y.values * s.size + s.values
    return Grouping(groups, jnp.asarray(y.mask), valid, (y.size, s.size), axis_name), names
