"""Invented comments in the form of WILDS' table."""

import pandas as pd

from tests.data.fakes._texts import spell, write_model

CONFIG = "civilcomments_did"
MODEL = "bert"
ESSENTIAL = "civilcomments/all_data_with_identities.csv"

IDENTITIES = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")


def comments():
    """Every other pair of comments names two identities."""
    rows = []
    for row in range(320):
        named = (row // 4 % 8, (row // 4 + 1) % 8) if row // 2 % 2 else ()
        rows.append(
            {
                "id": str(row),
                "comment_text": f'{spell(row)}, "NA"\nnull',
                "split": ("train", "train", "train", "val", "test")[row // 64],
                "toxicity": (0.49, 0.5)[row % 2],
                **{name: (0.4, 0.5)[place in named] for place, name in enumerate(IDENTITIES)},
            }
        )
    return pd.DataFrame(rows)


def write(root):
    (root / "civilcomments").mkdir()
    comments().to_csv(root / ESSENTIAL)
    return write_model(root)


def change_test(root):
    frame = comments()
    frame.loc[frame["split"] == "test", "comment_text"] += " changed"
    frame.to_csv(root / ESSENTIAL)
