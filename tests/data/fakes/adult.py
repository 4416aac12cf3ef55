"""Invented people, in the form of UCI's two files."""

import numpy as np

CONFIG = "adult_did"
ESSENTIAL = "adult/adult.data"


def _rows(count, first_gain, end="", country="Atlantis"):
    rng = np.random.default_rng(count)
    for row in range(count):
        work = "?" if row % 10 == 0 else rng.choice(["Farm", "Office"])
        school = rng.choice(["Short, 5", "Long, 15"])
        sex, income = ("Female", "Male")[row % 2], ("<=50K", ">50K")[row // 2 % 2]
        yield (
            f"{rng.integers(20, 70)}, {work}, {1000 + row}, {school}, Single, Clerk, Alone, Blue, "
            f"{sex}, {first_gain + row}, 0, 40, {country}, {income}{end}\n"
        )


def _write_test(root, **options):
    rows = _rows(40, end=".", **options)
    (root / "adult/adult.test").write_text("".join(["|1x3 Cross validator\n", *rows, "\n"]))


def write(root):
    (root / "adult").mkdir()
    (root / ESSENTIAL).write_text("".join([*_rows(160, first_gain=0), "\n"]))
    _write_test(root, first_gain=500)
    return {}


def change_test(root):
    _write_test(root, first_gain=90_000, country="Utopia")
