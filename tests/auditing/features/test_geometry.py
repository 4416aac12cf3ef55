"""The features audit's intervals and tests, on features whose true centroids are known."""

import itertools

import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_limits

from rdbench_jax.auditing.features.geometry import measure_geometry
from rdbench_jax.auditing.features.group_noise import _frobenius_norm
from rdbench_jax.auditing.significance import clearest_gap, shuffle_p_value
from tests import reference

LOPSIDED = [[190, 10], [10, 190]]
# Group sizes, and each feature's deviation.
DESIGNS = {
    "few": ([[70, 30], [30, 70]], np.array([2, 1, 0.5])),
    "lopsided": (LOPSIDED, np.ones(64)),
    "tiny": ([[3, 3], [3, 3]], np.ones(16)),
    "many": (5 + 20 * np.eye(6, dtype=int), np.ones(16)),
    "single rows": ([[60, 1], [2, 60]], 2 / np.arange(1, 17) ** 0.7),
    "one feature": (LOPSIDED, np.ones(1)),
    "skewed": (LOPSIDED, 2 / np.arange(1, 33) ** 0.7),
}


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """These products are too small to share among cores."""
    with threadpool_limits(1):
        yield


def rows_of(counts):
    return np.divmod(np.repeat(np.arange(np.size(counts)), np.ravel(counts)), np.shape(counts)[1])


def measure(features, labels, attributes):
    sizes = {"num_classes": int(labels.max()) + 1, "num_attributes": int(attributes.max()) + 1}
    return measure_geometry(features.astype(np.float32), labels, attributes, sizes)


def simulate(name, distance, repeats):
    """Each figure's true value, its intervals [repeats, 2], and all that was measured."""
    (counts, deviations), rng = DESIGNS[name], np.random.default_rng(0)
    y, s = rows_of(counts)
    classes, values = (rng.normal(size=(n, len(deviations))) * deviations for n in np.shape(counts))
    values *= distance / np.mean(
        [np.linalg.norm(a - b) for a, b in itertools.combinations(values, 2)]
    )
    means = classes[y] + values[s]
    # In the skewed design, the small groups are also twice as noisy.
    scales = deviations * (1 + (name == "skewed") * (y != s))[:, None]
    spread = np.sqrt(means.var(axis=0).sum() + np.mean(scales**2, axis=0).sum())
    truths = {"w_ibmi": distance, "normalized_w_ibmi": distance / spread}
    if distance:
        truths["ibmi"] = reference.ibmi(means, y, s)
        truths["balanced_ibmi"] = reference.ibmi(means, y, s, balanced=True)
    found = []
    for _ in range(repeats):
        noise = (
            rng.exponential(size=means.shape) - 1
            if name == "skewed"
            else rng.normal(size=means.shape)
        )
        found.append(measure(means + scales * noise, y, s))
    return {k: (v, np.array([f["intervals"][k] for f in found])) for k, v in truths.items()}, found


def coverage(truth, ends):
    return np.mean((ends[:, 0] - 1e-6 <= truth) & (truth <= ends[:, 1] + 1e-6))


def check(name, distance, repeats):
    figures, found = simulate(name, distance, repeats)
    for key, (truth, ends) in figures.items():
        assert coverage(truth, ends) >= 0.93, key
    # No interval can be much narrower than the estimate's own scatter or, for a distance that is
    # lost in the noise, than the root of its square's scatter in a single pair of groups.
    counts, deviations = DESIGNS[name]
    noise = np.sum(1 / np.sort(counts[0])[:2]) * (4 if name == "skewed" else 1)
    lost = np.sqrt(1.96 * noise * np.sqrt(2 * np.sum(deviations**4)))
    scatter = 3.92 * np.std([f["values"]["corrected_w_ibmi"] for f in found])
    widths = {key: np.diff(ends).mean() for key, (_, ends) in figures.items()}
    assert widths["w_ibmi"] < 1.6 * max(scatter, lost)
    if distance:
        relative = widths["normalized_w_ibmi"] / figures["normalized_w_ibmi"][0]
        assert relative < 1.6 * widths["w_ibmi"] / distance
    return widths, found


@pytest.mark.slow
@pytest.mark.parametrize("name", ["few", "lopsided", "tiny", "many"])
def test_the_intervals_cover_and_are_not_far_too_wide(name):
    check(name, 2, 30 if name == "many" else 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "distance"),
    [
        ("lopsided", 0),
        ("lopsided", 1),
        ("tiny", 0),
        ("many", 5),
        ("single rows", 1),
        ("one feature", 1),
        ("skewed", 0),
        ("skewed", 5),
    ],
)
def test_the_intervals_cover_at_any_distance_and_the_test_keeps_its_level(name, distance):
    _, found = check(name, distance, 100)
    if not distance and name != "skewed":  # whose groups do differ, in their spread
        assert np.mean([f["test"]["significant"] for f in found]) <= 0.1


def test_a_clear_cosine_and_distance_get_narrow_intervals():
    figures, found = simulate("lopsided", 8, 30)
    for key, estimate in (("balanced_ibmi", "balanced_ibmi"), ("w_ibmi", "corrected_w_ibmi")):
        scatter = 3.92 * np.std([f["values"][estimate] for f in found])
        assert np.diff(figures[key][1]).mean() < 1.6 * scatter
    assert np.diff(figures["ibmi"][1]).mean() < 0.1
    assert all(f["test"]["significant"] for f in found)


def test_noise_in_512_dimensions_is_not_taken_for_distance():
    y, s = rows_of([[950, 50], [50, 950]])
    features = np.random.default_rng(0).normal(size=(2000, 512))
    features[:, 0] += s
    found = measure(features, y, s)
    low, high = found["intervals"]["w_ibmi"]
    assert found["values"]["w_ibmi"] == pytest.approx(np.sqrt(1 + 512 / 950 + 512 / 50), abs=0.3)
    assert low < 1 < high < 2
    assert low <= found["values"]["corrected_w_ibmi"] <= high


def test_a_constant_huge_column_changes_nothing():
    y, s = rows_of(LOPSIDED)
    features = np.random.default_rng(0).normal(size=(400, 63)) + (y + s)[:, None]
    near, far = (measure(np.column_stack([features, np.full(400, c)]), y, s) for c in (0, 2e6))
    assert near["values"]["ibmi"] > 0.9
    assert near == far


def test_one_large_column_hides_no_other_from_the_test():
    y, s = rows_of(LOPSIDED)
    features = np.random.default_rng(0).normal(size=(400, 2)) * [1e4, 1] + np.outer(s, [0, 2])
    assert shuffle_p_value(features.astype(np.float32), y, s) == 1 / 400


def test_features_of_the_class_alone_have_no_distance_and_no_finding():
    y, s = rows_of([[70, 30], [30, 70]])
    found = measure(np.outer(y, [0.1, 0.7, 1.3]), y, s)
    assert found["test"]["p_value"] == 1
    assert found["intervals"]["w_ibmi"] == pytest.approx([0, 0], abs=1e-6)
    assert found["intervals"]["balanced_ibmi"] == [-1, 1]


def test_versions_of_the_same_examples_are_noticed():
    sources, s = np.indices((60, 2)).reshape(2, -1)
    features = np.random.default_rng(0).normal(size=(60, 400))[sources]
    features[:, 0] += 3 * s
    found = measure(features, sources % 2, s)
    assert found["test"]["looks_paired"]
    assert found["intervals"]["w_ibmi"] == pytest.approx([0, 3])


def test_groups_of_one_row_get_no_interval():
    found = measure(np.eye(4, 3), *rows_of([[1, 1], [1, 1]]))
    assert set(found["intervals"].values()) == {None}
    assert (found["values"]["corrected_w_ibmi"], found["test"]["p_value"]) == (None, 1)


def test_the_covariances_norm_is_unbiased_with_fewer_rows_than_features():
    samples = np.random.default_rng(0).exponential(size=(1000, 6, 40))
    assert np.mean([_frobenius_norm(rows) ** 2 for rows in samples]) == pytest.approx(40, rel=0.1)


def test_a_gap_within_a_class_gets_fishers_p_value_and_a_rare_class_none():
    counts = np.array([[300, 16], [10, 10]])
    fisher = stats.fisher_exact([[7, 9], [273, 27]], alternative="less").pvalue
    gap = clearest_gap(np.array([[273, 7], [1, 1]]), counts)
    assert gap == {"class": 0, "attribute": 1, "p_value": pytest.approx(4 * fisher)}
    draws = np.random.default_rng(0).binomial(counts, [[0.9], [0.3]], (400, 2, 2))
    assert np.mean([clearest_gap(hits, counts)["p_value"] <= 0.05 for hits in draws]) <= 0.05
