"""Ranks columns by how much they give the class away, with no credit for memorising rows."""

import numpy as np

from rdbench_jax.auditing.table.columns import Column, is_named_as_identifier

_MOST_VALUES_OF_AN_ID = 100


def _is_common(counts: np.ndarray) -> np.ndarray:
    """Values need 20 rows and 0.1% of the table; in a table under 200 rows, a tenth of it."""
    total = counts.sum()
    return counts.sum(axis=0) >= max(2, min(20, total / 10), total / 1000)


def reason_not_to_rank(name: str, column: Column, counts: np.ndarray) -> str | None:
    if counts.shape[1] == 1:
        return "it has one value"
    is_large_id = is_named_as_identifier(name) and len(column.values) > _MOST_VALUES_OF_AN_ID
    if column.counts_rows or is_large_id:
        return "it looks like an identifier"
    if counts[:, _is_common(counts)].sum() < counts.sum() / 10:
        return "nearly all of its values are rare"
    return None


def explained(counts: np.ndarray) -> float:
    """The share of the class's entropy that the column removes, in [0, 1].

    Each row is predicted from the other rows with its value, shrunk towards the classes' shares by
    as many rows as there are classes. Rare values predict nothing.

    >>> round(explained(np.array([[500, 0], [0, 500]])), 2), explained(np.eye(2))
    (1.0, 0.0)
    """
    prior = counts.sum(axis=1, keepdims=True) / counts.sum()
    common, shrinkage = counts[:, _is_common(counts)], len(counts)
    held_out = (np.maximum(common - 1, 0) + shrinkage * prior) / (
        common.sum(axis=0) - 1 + shrinkage
    )
    gain = np.sum(common * np.log(held_out / prior)) / counts.sum()
    return max(0.0, float(gain / -np.sum(prior * np.log(prior))))
