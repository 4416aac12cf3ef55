"""The definitions in float64 NumPy with plain loops, sharing no code with the package."""

import itertools

import numpy as np


def _mean(values):
    return float(np.mean(values)) if len(values) else np.nan


def _cosine(u, v):
    return u @ v / (np.linalg.norm(u) * np.linalg.norm(v))


def group_counts(y, s, num_classes, num_attributes):
    counts = np.zeros((num_classes, num_attributes))
    for k, a in zip(y, s, strict=True):
        counts[k, a] += 1
    return counts


def bias_magnitude(counts, smoothing=0.0):
    """KL(P(y) || P(y | a)) for each value; NaN for a value that never occurs."""
    counts = np.asarray(counts, np.float64)
    classes, values = np.flatnonzero(counts.sum(1)), np.flatnonzero(counts.sum(0))
    table = counts[np.ix_(classes, values)] + smoothing
    result = np.full(counts.shape[1], np.nan)
    for column, a in enumerate(values):
        result[a] = 0.0
        for row in range(len(classes)):
            p = table[row].sum() / table.sum()
            q = table[row, column] / table[:, column].sum()
            result[a] += p * np.log(p / q) if q else np.inf
    return result


def bias_prevalence(counts, threshold=0.1):
    counts = np.asarray(counts, np.float64)
    biased = [a for a, rho in enumerate(bias_magnitude(counts)) if rho > threshold]
    return sum(counts[:, a].sum() for a in biased) / counts.sum()


def favoured_class(counts, a):
    counts = np.asarray(counts, np.float64)
    return max(np.flatnonzero(counts.sum(1)), key=lambda k: counts[k, a] / counts[k].sum())


def group_accuracies(predictions, y, s):
    return {
        (k, a): np.mean(predictions[(y == k) & (s == a)] == k)
        for k, a in sorted(set(zip(y.tolist(), s.tolist(), strict=True)))
    }


def worst_class_accuracy(predictions, y):
    return min(np.mean(predictions[y == k] == k) for k in np.unique(y))


def centroids(z, y, s):
    """The centroid of each group that has examples."""
    z = np.asarray(z, np.float64)
    groups = sorted(set(zip(y.tolist(), s.tolist(), strict=True)))
    return {(k, a): z[(y == k) & (s == a)].mean(0) for k, a in groups}


def total_variance(z):
    return np.trace(np.cov(np.asarray(z, np.float64).T, bias=True))


def class_cosines(z, y, s, balanced=False):
    """cos(d_y, d_a) for each class that has examples."""
    z = np.asarray(z, np.float64)
    mu = centroids(z, y, s)
    cosines = []
    for k in np.unique(y):
        a = max(np.unique(s), key=lambda a, k=k: np.mean(s[y == k] == a) / np.mean(s == a))
        directions = []
        for axis, column, value in [(0, y, k), (1, s, a)]:
            if balanced:
                inside = [m for group, m in mu.items() if group[axis] == value]
                outside = [m for group, m in mu.items() if group[axis] != value]
            else:
                inside, outside = z[column == value], z[column != value]
            directions.append(np.mean(inside, 0) - np.mean(outside, 0))
        cosines.append(_cosine(*directions))
    return np.array(cosines)


def ibmi(z, y, s, balanced=False):
    return _mean(class_cosines(z, y, s, balanced))


def _mean_pair_distance(z, y, s, power):
    mu = centroids(z, y, s)
    per_class = []
    for k in np.unique(y):
        pairs = list(itertools.combinations(np.unique(s[y == k]), 2))
        if pairs:
            per_class.append(
                _mean([np.linalg.norm(mu[k, a] - mu[k, b]) ** power for a, b in pairs])
            )
    return _mean(per_class)


def w_ibmi(z, y, s, normalize=False):
    return _mean_pair_distance(z, y, s, 1) / (np.sqrt(total_variance(z)) if normalize else 1)


def bfr_loss(z, y, s, normalize=False):
    return _mean_pair_distance(z, y, s, 2) / (total_variance(z) if normalize else 1)


def attribute_projector(z, y, s):
    """Onto the span of the within-class differences, averaged over classes. Needs every group."""
    mu = centroids(z, y, s)
    first, *others = np.unique(s)
    directions = np.array(
        [np.mean([mu[k, a] - mu[k, first] for k in np.unique(y)], 0) for a in others]
    )
    return np.linalg.pinv(directions, 1e-9) @ directions


def projection_sensitivity(z, y, s, kernel):
    z, kernel = np.asarray(z, np.float64), np.asarray(kernel, np.float64)
    projector = attribute_projector(z, y, s)
    z, kernel = z - z.mean(0), kernel - kernel.mean(1, keepdims=True)
    return np.linalg.norm(z @ projector @ kernel) / np.linalg.norm(z @ kernel)


def cross_entropy(logits, y):
    logits = np.asarray(logits, np.float64)
    return np.array([np.logaddexp.reduce(row) - row[k] for row, k in zip(logits, y, strict=True)])


def generalized_cross_entropy(logits, y, q=0.7):
    return (1 - np.exp(-cross_entropy(logits, y)) ** q) / q


def did_weights(logits, destroyed_logits, y):
    b, d = cross_entropy(destroyed_logits, y), cross_entropy(logits, y)
    return b / (b + d + 1e-8)


def did_loss(logits, destroyed_logits, y, q=0.7):
    weighted = did_weights(logits, destroyed_logits, y) * cross_entropy(logits, y)
    return generalized_cross_entropy(destroyed_logits, y, q) + weighted


def group_dro_loss(example_losses, groups, weights, step_size=0.01, adjustments=0.0):
    """`adjustments` is C / sqrt(n_g), which moves the weights but is no part of the loss."""
    means = np.zeros(len(weights))
    for g in np.unique(groups):
        means[g] = np.mean(np.asarray(example_losses, np.float64)[groups == g])
    weights = np.asarray(weights, np.float64) * np.exp(step_size * (means + adjustments))
    weights /= weights.sum()
    return weights @ means, weights
