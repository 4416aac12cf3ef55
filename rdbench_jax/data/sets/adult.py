"""UCI's Adult on its official split, with any of its columns as class and attribute."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax._core.notes import collect_notes, note
from rdbench_jax.data.dataset import Dataset, Source
from rdbench_jax.data.images.photos import locate
from rdbench_jax.data.splitting import TEST, draw_parts
from rdbench_jax.data.tabular.labelling import (
    describe_task,
    read_labels,
    task_columns,
    with_targets,
)
from rdbench_jax.data.tabular.rows import table_dataset, table_settings

if TYPE_CHECKING:
    import pandas as pd

_LAYOUT = """\
  DIR/adult/adult.data
  DIR/adult/adult.test
They come from https://archive.ics.uci.edu/dataset/2/adult; unzip adult.zip."""
_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
)
# With the key as the target, these columns would give it away.
_LEAKS = {"education": "education-num", "education-num": "education", "sex": "relationship"}
_OFFICIAL_ROWS = [32_561, 16_281]
_VALIDATION_SHARE = 0.15


def _read(path: Path) -> "pd.DataFrame":
    from rdbench_jax.tables import read_table

    # The test file's title isn't worth a note, and lost rows show in the counts.
    with collect_notes():
        frame = read_table(path, names=_COLUMNS).replace("?", "")
    # The test file ends each row with a full stop.
    return frame.assign(income=frame["income"].str.strip().str.removesuffix("."))


def load(config: ConfigDict) -> Dataset:
    import pandas as pd

    target, attributes = task_columns(config.data, _COLUMNS)
    paths = [
        locate(config, "Adult", [f"adult/{name}", f"Adult/{name}"], _LAYOUT)
        for name in ("adult.data", "adult.test")
    ]
    files = [_read(path) for path in paths]
    if (found := [len(file) for file in files]) != _OFFICIAL_ROWS:
        note(
            f"this copy of Adult has {found} training and test rows; the official files "
            f"have {_OFFICIAL_ROWS}. Figures won't be comparable with published ones."
        )
    frame = with_targets(pd.concat(files, ignore_index=True), target)
    labels = read_labels(frame, target, attributes)
    parts, not_test = np.full(len(frame), TEST), frame.index < len(files[0])
    parts[not_test] = draw_parts(labels.groups[not_test], _VALIDATION_SHARE, 0)
    return table_dataset(
        config,
        frame,
        labels,
        parts,
        inputs=[name for name in _COLUMNS if name not in (target, _LEAKS.get(target))],
        attributes=attributes,
        task=describe_task(target, attributes),
    )


# fnlwgt is the census's sampling weight, and no trait of a person.
SOURCE = Source(load, lambda bias: table_settings("income", "sex", ignore="fnlwgt"))
