"""Which of a sweep's benchmarks can't be run here, so that the others needn't wait for them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ml_collections import ConfigDict

from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import ImpossibleBias, MissingData, UserError
from rdbench_jax.runs.folder import Folder
from rdbench_jax.sweep.plan import Cell

_ADDRESS = re.compile(r"https://[^\s,;)]+[^\s,;).]")


class Absent(NamedTuple):
    """A data set under one bias."""

    config: ConfigDict
    error: UserError

    @property
    def reason(self) -> str:
        """In a line, and without local paths."""
        if isinstance(self.error, ImpossibleBias):
            return "The data can't have this bias."
        address = _ADDRESS.search(str(self.error))
        return f"Missing: see {address[0] if address else 'docs/data.md'}"


def split_off_absent(cells: Sequence[Cell], root: Folder) -> tuple[list[Cell], list[Absent]]:
    """The cells whose data is at hand or whose runs have finished, and the others' data sets."""
    datasets, present = DatasetCache(), []
    probed: dict[tuple[str, str], Absent | None] = {}
    for cell in cells:
        config = cell.candidates[0].config
        if not all(Folder(root.path / name).results() for name in cell.folders):
            if (key := (config.data.to_json(), config.bias)) not in probed:
                try:
                    datasets.load(config)
                    probed[key] = None
                except (MissingData, ImpossibleBias) as error:
                    probed[key] = Absent(config, error)
            if probed[key]:
                continue
        present.append(cell)
    return present, list(filter(None, probed.values()))
