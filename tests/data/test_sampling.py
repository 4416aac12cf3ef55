import numpy as np
import pytest

from rdbench_jax._platform.prefetch import prefetch
from rdbench_jax.data.dataset import Split
from rdbench_jax.data.sampling import SAMPLERS, with_repeats

# Groups of 60, 30, 0 and 10 examples.
SPLIT = Split({}, np.repeat([0, 0, 1], [60, 30, 10]), np.repeat([0, 1, 1], [60, 30, 10]))


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_batch_is_a_function_of_seed_and_step(name):
    in_order = [*map(SAMPLERS[name](SPLIT, 24, 0), range(30))]
    np.testing.assert_array_equal(SAMPLERS[name](SPLIT, 24, 0)(29), in_order[29])
    assert (SAMPLERS[name](SPLIT, 24, 1)(29) != in_order[29]).any()
    assert (in_order[28] != in_order[29]).any()


@pytest.mark.parametrize("batch_size", [24, 100, 300])
def test_uniform_sampling_visits_each_example_once_an_epoch(batch_size):
    sample = SAMPLERS["uniform"](SPLIT, batch_size, 0)
    epochs = np.concatenate([sample(step) for step in range(25)]).reshape(-1, 100)
    assert (np.sort(epochs) == np.arange(100)).all()
    assert (epochs[0] != epochs[1]).any()


def test_balanced_sampling_divides_each_batch_evenly_and_reaches_everyone():
    by_group = np.stack([*map(SAMPLERS["group_balanced"](SPLIT, 24, 0), range(99))])
    for batch in by_group:
        assert np.bincount(2 * SPLIT.labels[batch] + SPLIT.attributes[batch]).tolist() == [
            8,
            8,
            0,
            8,
        ]
    assert len(np.unique(by_group)) == 100
    assert SPLIT.labels[SAMPLERS["class_balanced"](SPLIT, 24, 0)(0)].sum() == 12


def test_repeats_multiply_an_examples_chance_under_any_sampler():
    repeats = np.resize([0, 1, 3, 0], 100)
    assert (np.bincount(with_repeats("uniform", SPLIT, repeats, 100, 0)(0)) == repeats[:99]).all()
    drawn = with_repeats("class_balanced", SPLIT, repeats, 4000, 0)(0)
    assert SPLIT.labels[drawn].mean() == 0.5
    assert np.mean(repeats[drawn] == 3) == pytest.approx(0.78, abs=0.04)


@pytest.mark.parametrize("streamed", [False, True])
def test_prefetching_keeps_the_order_and_reads_only_a_little_ahead(streamed):
    asked = []
    with prefetch(lambda position: asked.append(position) or position, 500, streamed) as items:
        assert next(items) == 0
        assert len(asked) < 50
        assert list(items) == list(range(1, 500))
