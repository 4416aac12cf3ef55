"""What a command would do, found without training."""

from collections.abc import Iterator, Sequence

from ml_collections import ConfigDict

from rdbench_jax._core.table import Table
from rdbench_jax._platform.hosts import progress_bar
from rdbench_jax.data import DatasetCache, dataset_key
from rdbench_jax.errors import ImpossibleBias, MissingData
from rdbench_jax.runs.folder import FAILURE, Folder
from rdbench_jax.runs.frozen_data import count_missing
from rdbench_jax.runs.run import Run
from rdbench_jax.sweep.plan import Cell, Member
from rdbench_jax.sweep.teams import data_key
from rdbench_jax.training.lengthening import is_longer


def members_of(cells: Sequence[Cell]) -> Iterator[Member]:
    """A tuned row's reported runs have its first candidate's config, as none is chosen yet."""
    for cell in cells:
        for candidate in cell.distinct if cell.is_tuned else ():
            yield from cell.trials(candidate)
        yield from cell.reported(cell.candidates[0])


def _state(config: ConfigDict, folder: Folder) -> str:
    if folder.results():
        return "to lengthen" if is_longer(config, folder) else "finished"
    if folder.read(FAILURE):
        return "failed"
    return "to resume" if folder.owner() else "to train"


def dry_run(members: Sequence[Member], root: Folder) -> str:
    """It reads the data, and refuses the mistakes that training would. It writes only caches."""
    datasets, rows = DatasetCache(), dict[str, list[str]]()
    missing: dict[str, str] = {}
    checked: dict[object, str] = {}
    by_data = sorted(members, key=lambda m: (data_key(m.config), m.config.bias, m.config.seed))
    bar = progress_bar("checking", 0, len(members), "run")
    for name, config in by_data:
        folder = Folder(root.path / name)
        if not config.sweep.rule and not is_longer(config, folder):
            folder.check(config)
        if (key := (dataset_key(config), config.method)) not in checked:
            try:
                run = Run(config, datasets.load(config), folder)
            except (MissingData, ImpossibleBias) as error:
                missing[f"{config.data.name}: {error}"] = checked[key] = "not at hand"
            else:
                checked[key] = "at hand"
                if backbone := run.networks.first_pass:
                    left = count_missing(config, run.raw_dataset, backbone)
                    checked[key] = f"{left:,} features to compute" if left else "features cached"
        rows[name] = [name or config.method, _state(config, folder), checked[key]]
        bar.update()
    bar.close()
    in_order = [rows[member.folder] for member in members]
    table = Table(["Run", "State", "Data"], in_order, text_columns=3).terminal()
    return "\n\n".join([f"{len(rows):,} run(s) in {root.path}", table, *missing])
