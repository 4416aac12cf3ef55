"""A table of measurements in SubpopBench's form."""

import numpy as np
import pandas as pd

CONFIG = "custom"
ESSENTIAL = "own/table.csv"


def table(rows=200):
    """`size` carries the class."""
    rng, row = np.random.default_rng(0), np.arange(rows)
    return pd.DataFrame(
        {
            "id": row,
            "split": np.array([0, 0, 0, 1, 2])[row // 4 % 5],
            "y": np.array(["cat", "dog"])[row % 2],
            "a": row // 2 % 2,
            "size": (3 * (row % 2) + rng.normal(0, 0.5, rows)).round(6),
            "coat": rng.choice(["long", "short", "NA"], rows),
        }
    )


def write(root):
    (root / "own").mkdir()
    table().to_csv(root / ESSENTIAL, index=False)
    return {"data.path": str(root / ESSENTIAL)}


def change_test(root):
    frame = table()
    frame.loc[frame["split"] == 2, "size"] += 100
    frame.loc[frame["split"] == 2, "coat"] = "curly"
    frame.to_csv(root / ESSENTIAL, index=False)
