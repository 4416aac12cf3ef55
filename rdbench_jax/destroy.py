"""DiD's transforms, which destroy what shows an input's class and keep its bias.

Every example gets its own random draw. Under `pmap` or `shard_map`, give all devices the same key
and pass `axis_name`: the result is then what one device would give for the whole batch. `where` is
a boolean mask [N], as in `rdbench_jax.metrics`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from rdbench_jax._core.arrays import AxisName, example_keys, materialize
from rdbench_jax._core.checks import (
    as_array,
    as_mask,
    check_shape,
    check_type,
    is_number,
    require,
    without_masked,
)

__all__ = [
    "center_occlusion",
    "column_shuffle",
    "patch_shuffle",
    "pixel_shuffle",
    "second_text",
    "thumbnail",
    "word_shuffle",
]

_SMALLEST_FEISTEL_SIDE = 16
_LONGEST_COUNTED = 128


def _permutations(keys: jax.Array, length: int) -> jax.Array:
    """An independent permutation of range(length) for each key: [N, length]."""
    if length > _LONGEST_COUNTED:
        return jax.vmap(lambda key: jax.random.permutation(key, length))(keys)
    # The same permutations, without the sort that would take half of a small network's step.
    draws = jax.vmap(lambda key: jax.random.bits(jax.random.split(key)[1], (length,), jnp.uint32))(
        keys
    )
    draws, places = materialize(draws), np.arange(length, dtype=np.int32)
    others, own = draws[:, :, None], draws[:, None, :]
    comes_before = (others < own) | ((others == own) & (places[:, None] < places))
    ranks = materialize(comes_before.sum(axis=1, dtype=jnp.int32))
    return materialize(jnp.sum((ranks[:, :, None] == places) * places[:, None], axis=1))


def _grid_permutations(keys: jax.Array, rows: int, columns: int) -> jax.Array:
    """`_permutations` of a grid's cells; pseudo-random where sorting would cost too much.

    A Feistel network: each round rotates every column, or every row, by a keyed hash of its index.
    On a CPU, sorting the pixels of a batch of MNIST takes longer than ten training steps.
    """
    if min(rows, columns) < _SMALLEST_FEISTEL_SIDE:
        return _permutations(keys, rows * columns)
    salts = jax.vmap(lambda key: jax.random.bits(key, (4,), jnp.uint32))(keys)

    def rotate(position: jax.Array, by: jax.Array, salt: jax.Array, length: int) -> jax.Array:
        mixed = (by + salt[:, None]) * jnp.uint32(0x9E3779B1)
        mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(0x85EBCA6B)
        moved = position + (((mixed >> 16) * length) >> 16)
        return jnp.where(moved >= length, moved - length, moved)

    row, column = jnp.asarray(np.indices((rows, columns), np.uint32).reshape(2, -1))
    for round_index in (0, 2):
        row = rotate(row, column, salts[:, round_index], rows)
        column = rotate(column, row, salts[:, round_index + 1], columns)
    return materialize(row * columns + column)


def _as_images(images: ArrayLike) -> jax.Array:
    images = jnp.asarray(images)
    check_shape("images", images, ["N", "H", "W", "C"])
    return images


def patch_shuffle(
    key: jax.Array, images: ArrayLike, patch_size: int, *, axis_name: AxisName = None
) -> jax.Array:
    """Cuts each image into square patches and permutes them.

    This destroys large shapes, and keeps colours and textures.

    Args:
        key: a PRNG key.
        images: [N, H, W, C].
        patch_size: a patch's side in pixels. It must divide H and W, and is static under `jit`.

    Returns:
        The shuffled images, [N, H, W, C].

    References:
        DiD, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> images = jnp.arange(16).reshape(1, 4, 4, 1)
        >>> sorted(patch_shuffle(jax.random.key(0), images, 2)[0, ::2, ::2].ravel().tolist())
        [0, 2, 8, 10]
    """
    images = _as_images(images)
    size, height, width, channels = images.shape
    if patch_size < 1 or height % patch_size or width % patch_size:
        raise ValueError(f"patch_size {patch_size} must divide the image size {height} x {width}.")
    rows, columns = height // patch_size, width // patch_size
    grid = images.reshape(size, rows, patch_size, columns, patch_size, channels).swapaxes(2, 3)
    patches = grid.reshape(size, rows * columns, patch_size**2 * channels)
    orders = _grid_permutations(example_keys(key, size, axis_name), rows, columns)
    shuffled = jax.vmap(lambda image, order: image.at[order].get(mode="promise_in_bounds"))(
        patches, orders
    )
    return shuffled.reshape(grid.shape).swapaxes(2, 3).reshape(images.shape)


def pixel_shuffle(key: jax.Array, images: ArrayLike, *, axis_name: AxisName = None) -> jax.Array:
    """Permutes the pixels of each image, which keeps only its colours.

    Args:
        key: a PRNG key.
        images: [N, H, W, C].

    Returns:
        The shuffled images, [N, H, W, C].

    References:
        DiD, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.
    """
    return patch_shuffle(key, images, 1, axis_name=axis_name)


def center_occlusion(images: ArrayLike, fraction: float = 0.5) -> jax.Array:
    """Sets a box in the centre of each image to zero.

    Args:
        images: [N, H, W, C].
        fraction: in [0, 1], the box's share of the height and of the width. Static under `jit`.

    Returns:
        The occluded images, [N, H, W, C].

    References:
        DiD, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> center_occlusion(jnp.ones((1, 4, 4, 1), int))[0, :, :, 0].tolist()
        [[1, 1, 1, 1], [1, 0, 0, 1], [1, 0, 0, 1], [1, 1, 1, 1]]
    """
    images = _as_images(images)
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction must lie in [0, 1], got {fraction}.")

    def middle(length: int) -> slice:
        covered = round(fraction * length)
        start = (length - covered) // 2
        return slice(start, start + covered)

    return images.at[:, middle(images.shape[1]), middle(images.shape[2])].set(0)


def thumbnail(images: ArrayLike, size: int = 4) -> jax.Array:
    """Shrinks each image to a few pixels and enlarges it again, which is a strong blur.

    This keeps colours and roughly where they are, and destroys shapes and textures.

    Args:
        images: [N, H, W, C].
        size: the side in pixels to shrink to. It is static under `jit`.

    Returns:
        The blurred images, [N, H, W, C], as floats.

    References:
        DiD, https://arxiv.org/abs/2405.15240. This transform is ours, not the paper's.

    Examples:
        >>> thumbnail(jnp.array([0.0, 2.0, 4.0, 6.0]).reshape(1, 2, 2, 1), 1).ravel().tolist()
        [3.0, 3.0, 3.0, 3.0]
    """
    images = _as_images(images)
    if not 1 <= size < max(images.shape[1:3]):
        raise ValueError(f"size must be at least 1 and below the images' side, got {size}.")
    small = jax.image.resize(images, (len(images), size, size, images.shape[3]), "linear")
    return jax.image.resize(small, images.shape, "linear")


def word_shuffle(
    key: jax.Array, tokens: ArrayLike, word_ids: ArrayLike, *, axis_name: AxisName = None
) -> jax.Array:
    """Permutes the words of each text, keeping a word's pieces together and in order.

    Args:
        key: a PRNG key.
        tokens: [N, T], the token ids of N texts.
        word_ids: [N, T]. Neighbouring tokens with the same id form a word. A negative id marks a
            special or padding token: it stays put, and no word crosses it, so segments stay apart.

    Returns:
        The shuffled tokens, [N, T].

    References:
        DiD, https://arxiv.org/abs/2405.15240. The definition is our reconstruction.

    Examples:
        >>> shuffled = word_shuffle(jax.random.key(0), [[101, 7, 8, 9, 102]], [[-1, 0, 0, 1, -1]])
        >>> shuffled[0].tolist() in ([101, 7, 8, 9, 102], [101, 9, 7, 8, 102])
        True
    """
    tokens, word_ids = jnp.asarray(tokens), jnp.asarray(word_ids)
    check_shape("tokens", tokens, ["N", "T"])
    check_shape("word_ids", word_ids, tokens.shape)

    size, length = tokens.shape
    fixed = word_ids < 0
    # Each fixed token, and each stretch between two, is a block that sorting leaves in place.
    blocks = 2 * jnp.cumsum(fixed, axis=1) - fixed
    words = jnp.cumsum(jnp.diff(word_ids, axis=1, prepend=word_ids[:, :1]) != 0, axis=1)
    ranks = _permutations(example_keys(key, size, axis_name), length)
    word_ranks = jnp.take_along_axis(ranks, words, axis=1)
    return jax.lax.sort((blocks, word_ranks, tokens), num_keys=2, is_stable=True)[2]


def second_text(pairs: ArrayLike) -> jax.Array:
    """Empties the first text of each pair, such as the premise. Its tokens become padding.

    Args:
        pairs: [N, T, 3], each position's token id, segment and word id. The word id is -1 for a
            special token, of which one opens the pair and one ends each text, and -2 for padding.

    Returns:
        [N, T, 3], with the new padding at the end.

    References:
        Ours, after the hypothesis-only baseline of https://arxiv.org/abs/1803.02324.

    Examples:
        >>> pair = [[101, 0, -1], [7, 0, 0], [102, 0, -1], [9, 1, 1], [102, 1, -1]]
        >>> second_text([pair])[0, :, 0].tolist()
        [101, 102, 9, 102, 0]
    """
    pairs = jnp.asarray(pairs)
    check_shape("pairs", pairs, ["N", "T", 3])
    words = pairs[..., 2]
    is_first = (jnp.cumsum(words == -1, axis=1) == 1) & (words >= 0)
    emptied = jnp.where(is_first[..., None], jnp.array([0, 0, -2], pairs.dtype), pairs)
    return jnp.take_along_axis(emptied, jnp.argsort(is_first, stable=True)[..., None], axis=1)


def _as_rows(rows: ArrayLike, where: ArrayLike | None) -> jax.Array:
    table = as_array(rows)
    if table.dtype == object:
        # Masked rows are handed back, so what is missing in them must stay missing.
        cells = np.where(np.vectorize(is_number, otypes=[bool])(table), table, np.nan)
        if without_masked(table, where).dtype == object:
            raise ValueError("rows must hold numbers. Mask missing values with where=.")
        table = cells.astype(float)
    converted = jnp.asarray(table)
    if table.dtype.kind in "iu" and table.dtype != converted.dtype:
        require(table == table.astype(converted.dtype), "rows hold integers beyond 32 bits.")
    return converted


def column_shuffle(
    key: jax.Array,
    rows: ArrayLike,
    keep: ArrayLike,
    *,
    where: ArrayLike | None = None,
    axis_name: AxisName = None,
) -> jax.Array:
    """Shuffles a table's rows in all columns but those that are kept.

    The shuffled columns move together, so that one-hot encodings stay valid. Masked rows stay as
    they are, and no other row gets their values.

    This is in neither the RDBench nor the BiasFlow paper.

    Args:
        key: a PRNG key.
        rows: [N, C], a table of numbers.
        keep: boolean [C], true for the columns suspected of bias, which stay in their rows.

    Returns:
        The shuffled table, [N, C].

    Examples:
        >>> shuffled = column_shuffle(jax.random.key(0), [[1, 10], [2, 20]], [True, False])
        >>> shuffled[:, 0].tolist(), sorted(shuffled[:, 1].tolist())
        ([1, 2], [10, 20])
    """
    rows, keep = _as_rows(rows, where), jnp.asarray(keep)
    check_shape("rows", rows, ["N", "C"])
    check_shape("keep", keep, rows.shape[1:])
    check_type("keep", keep, bool)

    everyone, mask, first = rows, jnp.asarray(as_mask(where, len(rows))), jnp.array(0)
    if axis_name is not None:
        everyone, mask = jax.lax.all_gather((rows, mask), axis_name, tiled=True)
        first = jax.lax.axis_index(axis_name) * len(rows)
    positions = jnp.arange(len(everyone))
    # Both orders list the unmasked rows first, and then the masked ones as they stand.
    takers = jnp.argsort(~mask, stable=True)
    draws = jax.random.permutation(key, len(everyone))
    givers = jnp.argsort(jnp.where(mask, draws, len(everyone)), stable=True)
    sources = positions.at[takers].set(givers)
    return jnp.where(keep, rows, everyone[sources[first + jnp.arange(len(rows))]])
