"""ProPublica's COMPAS table: two-year recidivism, or the risk score, from a defendant's record."""

from typing import Any

from ml_collections import ConfigDict

from rdbench_jax._core.fields import Field
from rdbench_jax._core.notes import note
from rdbench_jax.data.dataset import Dataset, Source
from rdbench_jax.data.images.photos import locate
from rdbench_jax.data.splitting import draw_parts
from rdbench_jax.data.tabular.labelling import (
    describe_task,
    read_labels,
    task_columns,
    with_targets,
)
from rdbench_jax.data.tabular.rows import table_dataset, table_settings

_LAYOUT = """\
  DIR/compas/compas-scores-two-years.csv
It comes from https://github.com/propublica/compas-analysis."""
_FILE = "compas-scores-two-years.csv"
# What was known at the screening. The other columns hold COMPAS's own output, later events, or
# gaps and dates that betray them: an arrest long after the screening is often the new offence.
_INPUTS = (
    *("sex", "age", "age_cat", "race", "juv_fel_count", "juv_misd_count", "juv_other_count"),
    *("priors_count", "c_charge_degree"),
)
_LEAKS = {"age": "age_cat", "age_cat": "age"}
_RARE_RACES = ("asian", "native american")
_OFFICIAL_ROWS = 7214
_VALIDATION_SHARE, _TEST_SHARE = 0.15, 0.25


def settings(bias: str) -> dict[str, Any]:
    merges = Field(True, "Counts the rare values of race as Other.")
    return table_settings("two_year_recid", "race") | {"merge_rare_races": merges}


def load(config: ConfigDict) -> Dataset:
    from rdbench_jax.tables import read_table

    path = locate(config, "COMPAS", [f"compas/{_FILE}", f"COMPAS/{_FILE}"], _LAYOUT)
    frame = read_table(path, wanted=_INPUTS)
    if len(frame) != _OFFICIAL_ROWS:
        note(
            f"this copy of COMPAS has {len(frame):,} rows; the official file has "
            f"{_OFFICIAL_ROWS:,}. Figures won't be comparable with published ones."
        )
    target, attributes = task_columns(config.data, list(frame))
    task = describe_task(target, attributes)
    if config.data.merge_rare_races:
        # With 32 and 18 people, their test groups would hold two to six, and decide the worst one.
        frame.loc[frame["race"].str.strip().str.lower().isin(_RARE_RACES), "race"] = "Other"
        task += " (Asian and Native American in Other)" * ("race" in (target, *attributes))
    frame = with_targets(frame, target)
    labels = read_labels(frame, target, attributes)
    return table_dataset(
        config,
        frame,
        labels,
        draw_parts(labels.groups, _VALIDATION_SHARE, _TEST_SHARE),
        inputs=[name for name in _INPUTS if name not in (target, _LEAKS.get(target))],
        attributes=attributes,
        task=task,
    )


SOURCE = Source(load, settings)
