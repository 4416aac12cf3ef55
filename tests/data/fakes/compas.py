"""Invented defendants, with the repeated headers and some of the leaks of ProPublica's file."""

import numpy as np

from rdbench_jax.data.splitting import TEST, draw_parts

CONFIG = "compas_did"
ESSENTIAL = "compas/compas-scores-two-years.csv"

_HEADER = (
    "id,sex,age,age_cat,race,juv_fel_count,decile_score,juv_misd_count,juv_other_count,"
    "priors_count,days_b_screening_arrest,c_charge_degree,is_recid,decile_score,score_text,"
    "priors_count,two_year_recid\n"
)
_LABELS, _RACES = np.arange(200) % 2, np.arange(200) // 2 % 2


def _write(root, priors):
    rows = [
        f"{row},{('Male', 'Female')[row % 3 == 0]},{20 + row % 40},Adult,"
        f"{('Blue', 'Asian' if row < 20 else 'Other')[race]},0,{1 + 8 * label},0,0,{count},"
        f"{'' if row % 7 else 90 * label},F,{label},{1 + 8 * label},{('Low', 'High')[label]},"
        f"{count},{label}\n"
        for row, (label, race, count) in enumerate(zip(_LABELS, _RACES, priors, strict=True))
    ]
    (root / ESSENTIAL).write_text("".join([_HEADER, *rows]))


def write(root):
    (root / "compas").mkdir()
    _write(root, np.arange(200))
    return {}


def change_test(root):
    is_test = draw_parts(2 * _LABELS + _RACES, 0.15, 0.25) == TEST
    _write(root, np.arange(200) + 1000 * is_test)
