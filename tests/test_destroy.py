"""DiD's transforms. Inputs number their cells, so that the output shows the permutation."""

import functools
import itertools

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_array_equal

from rdbench_jax import destroy

KEY = jax.random.key(0)
DRAWS = 2000
# Grids with both sides of 16 or more are permuted by a Feistel network, others by sorting.
GRIDS = [(4, 6), (16, 16), (17, 28)]

pixel_shuffle = jax.jit(destroy.pixel_shuffle)
word_shuffle = jax.jit(destroy.word_shuffle)
column_shuffle = jax.jit(destroy.column_shuffle)


def numbered(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


@functools.cache
def sources(grid, seed=0):
    """The cell that each cell came from, in many copies of one image: [DRAWS, H, W]."""
    images = np.broadcast_to(numbered(*grid, 1), (DRAWS, *grid, 1))
    return np.asarray(pixel_shuffle(jax.random.key(seed), images))[..., 0]


def assert_uniform(counts):
    """Chi-square per cell is 1 for uniform draws, give or take sqrt(2 / cells)."""
    assert np.var(counts) / np.mean(counts) < 1 + 5 * np.sqrt(2 / np.size(counts))


@pytest.mark.parametrize("grid", GRIDS, ids=str)
class TestPixelShuffle:
    def test_is_a_permutation(self, grid):
        assert np.all(np.sort(sources(grid).reshape(DRAWS, -1)) == np.arange(np.prod(grid)))

    def test_every_example_and_every_key_gets_its_own_draw(self, grid):
        both = np.concatenate([sources(grid), sources(grid, seed=1)])
        assert len({image.tobytes() for image in both}) == 2 * DRAWS

    def test_any_pixel_is_as_likely_to_land_anywhere(self, grid):
        cells = np.prod(grid)
        assert_uniform(np.bincount((numbered(*grid) * cells + sources(grid)).ravel()))

    @pytest.mark.parametrize("axis", [1, 2])
    def test_neighbours_come_from_unrelated_places(self, grid, axis):
        def relations(cells):
            rows, columns = (np.abs(np.diff(x, axis=axis)) for x in np.divmod(cells, grid[1]))
            return np.mean([rows + columns == 1, rows == 0, columns == 0], axis=(1, 2, 3))

        shuffled = np.random.default_rng(0).permuted(sources(grid).reshape(DRAWS, -1), axis=1)
        chance = relations(shuffled.reshape(DRAWS, *grid))
        # Four Feistel rounds keep a pair's offset a few times in a thousand too often.
        np.testing.assert_allclose(relations(sources(grid)), chance, atol=0.01)


@pytest.mark.parametrize(("height", "width", "size"), [(8, 12, 4), (32, 34, 2)])
def test_patches_move_whole_with_their_channels_and_within_their_image(height, width, size):
    def patches(image):
        corners = itertools.product(range(0, height, size), range(0, width, size))
        return [image[r : r + size, c : c + size].ravel().tolist() for r, c in corners]

    images = numbered(3, height, width, 3).astype(np.float32)
    shuffled = np.asarray(jax.jit(destroy.patch_shuffle, static_argnums=2)(KEY, images, size))
    assert shuffled.dtype == images.dtype
    for before, after in zip(images, shuffled, strict=True):
        assert patches(after) != patches(before)
        assert sorted(patches(after)) == patches(before)


@pytest.mark.parametrize(
    ("fraction", "rows", "columns"),
    [(0.5, (2, 6), (3, 9)), (0, (0, 0), (0, 0)), (1, (0, 8), (0, 12))],
)
def test_occlusion_zeroes_the_central_box_only(fraction, rows, columns):
    images = 1 + numbered(2, 8, 12, 3)
    expected = images.copy()
    expected[:, slice(*rows), slice(*columns)] = 0
    occlude = jax.jit(destroy.center_occlusion, static_argnums=1)
    assert_array_equal(occlude(images, fraction), expected)


def test_words_take_every_order_equally_with_pieces_segments_and_padding_in_place():
    # Ids start again in the second segment, as a tokenizer gives them.
    word_ids = [-1, 0, 0, 0, 1, 2, 2, -1, 0, 1, 1, -1, -1, -1]
    first, second = [(1, 2, 3), (4,), (5, 6)], [(8,), (9, 10)]
    allowed = {
        (0, *itertools.chain(*a), 7, *itertools.chain(*b), 11, 12, 13)
        for a in itertools.permutations(first)
        for b in itertools.permutations(second)
    }
    tokens, word_ids = (np.tile(row, (DRAWS, 1)) for row in (np.arange(14), word_ids))
    texts, counts = np.unique(word_shuffle(KEY, tokens, word_ids), axis=0, return_counts=True)
    assert set(map(tuple, texts.tolist())) == allowed
    assert_uniform(counts)


def test_texts_of_one_word_of_no_words_and_of_nothing_but_words():
    tokens = numbered(DRAWS, 14)
    word_ids = np.resize([np.zeros(14, int), np.full(14, -1), np.arange(14)], tokens.shape)
    shuffled = np.asarray(word_shuffle(KEY, tokens, word_ids))
    assert_array_equal(np.sort(shuffled), tokens)
    assert_array_equal(np.any(shuffled != tokens, axis=1), np.arange(DRAWS) % 3 == 2)


ROWS = numbered(8, 4)
KEEP = np.array([False, True, False, False])
WHERE = np.array([True, False, True, True, True, True, False, False])


def test_task_columns_move_together_and_evenly_among_unmasked_rows():
    shuffle = jax.vmap(lambda key: column_shuffle(key, ROWS, KEEP, where=WHERE))
    shuffled = np.asarray(jax.jit(shuffle)(jax.random.split(KEY, DRAWS)))
    givers = shuffled[..., 0] // 4
    assert_array_equal(shuffled, np.where(KEEP, ROWS, ROWS[givers]))
    assert np.all(givers[:, ~WHERE] == np.flatnonzero(~WHERE))
    orders, counts = np.unique(givers[:, WHERE], axis=0, return_counts=True)
    assert orders.tolist() == list(map(list, itertools.permutations(np.flatnonzero(WHERE))))
    assert_uniform(counts)


BATCH = {"images": numbered(8, 16, 16, 1), "rows": ROWS, "where": WHERE}


def transform_all(batch, axis_name=None):
    images, rows, where = batch["images"], batch["rows"], batch["where"]
    return (
        destroy.pixel_shuffle(KEY, images, axis_name=axis_name),
        destroy.patch_shuffle(KEY, images, 8, axis_name=axis_name),
        destroy.word_shuffle(KEY, rows, rows, axis_name=axis_name),
        destroy.column_shuffle(KEY, rows, KEEP, where=where, axis_name=axis_name),
    )


@pytest.fixture(scope="module")
def on_one_device():
    return jax.jit(transform_all)(BATCH)


@pytest.mark.parametrize("way", ["pmap", "shard_map"])
def test_four_devices_give_what_one_gives(way, on_one_device):
    function = functools.partial(transform_all, axis_name="batch")
    if way == "pmap":
        shards = jax.tree.map(lambda x: x.reshape(4, -1, *x.shape[1:]), BATCH)
        results = jax.pmap(function, "batch")(shards)
    else:
        mesh, spec = Mesh(np.array(jax.devices()[:4]), ("batch",)), PartitionSpec("batch")
        results = jax.jit(jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec))(BATCH)
    for result, expected in zip(results, on_one_device, strict=True):
        assert_array_equal(np.asarray(result).reshape(expected.shape), expected)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (destroy.pixel_shuffle, (KEY, np.zeros((8, 8, 3))), r"shape \[N, H, W, C\]"),
        (destroy.patch_shuffle, (KEY, np.zeros((1, 8, 12, 3)), 8), "must divide"),
        (destroy.patch_shuffle, (KEY, np.zeros((1, 8, 12, 3)), 0), "must divide"),
        (destroy.center_occlusion, (np.zeros((1, 8, 12, 3)), 1.5), "fraction must lie"),
        (destroy.word_shuffle, (KEY, ROWS, ROWS[:1]), "word_ids must have shape"),
        (destroy.column_shuffle, (KEY, ROWS, [0, 1, 2, 3]), "keep must be a boolean mask"),
        (destroy.column_shuffle, (KEY, ROWS, [True]), r"keep must have shape \[4\]"),
    ],
)
def test_bad_arguments(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_a_thumbnail_keeps_large_areas_of_colour_and_loses_a_fine_pattern():
    rows, columns = np.indices((32, 32))
    halves, chequers = 1.0 * (columns >= 16), (rows + columns) % 2 - 0.5
    blurred = destroy.thumbnail(np.stack([halves, chequers], axis=-1)[None], 4)[0]
    assert blurred[:, :4, 0].max() < 0.01 < 0.99 < blurred[:, -4:, 0].min()
    assert np.abs(blurred[..., 1]).max() < 0.01
    with pytest.raises(ValueError, match="below the images' side"):
        destroy.thumbnail(np.zeros((1, 4, 4, 3)), 4)


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, 3, 8, 12])
def test_a_small_grid_is_shuffled_by_jaxs_own_permutations(side):
    key, images = (
        jax.random.key(0),
        np.tile(np.arange(side**2).reshape(side, side, 1), (5, 1, 1, 1)),
    )
    expected = [jax.random.permutation(jax.random.fold_in(key, row), side**2) for row in range(5)]
    np.testing.assert_array_equal(destroy.pixel_shuffle(key, images).reshape(5, -1), expected)
