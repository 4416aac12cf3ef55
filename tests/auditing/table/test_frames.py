"""The table audit of a DataFrame."""

import numpy as np
import pandas as pd
import pytest

from rdbench_jax.auditing.table import audit_table
from rdbench_jax.errors import UserError

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=300)
FRAME = pd.DataFrame(
    {
        "y": Y,
        "guess": np.where(RNG.random(300) < 0.8, Y, 1 - Y).astype(float),
        "colour": pd.Categorical(np.where(RNG.random(300) < 0.1 + 0.8 * Y, "red", "blue")),
        "size": RNG.normal(size=300).round(2),
        "band": pd.cut(RNG.integers(90, size=300), [9, 30, 90]),
        "flag": pd.array(RNG.choice([True, False, None], 300), "boolean"),
        "mixed": RNG.choice(np.array([1, "two", None]), 300),
        7: RNG.choice([-1, 1], 300),
    },
    index=RNG.integers(9, size=300),
)


def test_a_frame_is_audited_as_its_file_is_but_no_command_is_offered(tmp_path):
    FRAME.to_csv(tmp_path / "table.csv", index=False)
    ours, files = (
        audit_table(t, "y", predictions="guess") for t in (FRAME, tmp_path / "table.csv")
    )
    assert ours.json | {"table": "table.csv"} == files.json
    assert ours.json["attributes"]["band"]["missing"] == FRAME.band.isna().sum() > 0
    assert "python -m" in files.text
    assert "python -m" not in repr(ours)


def test_the_report_is_a_frame_and_a_plot(ax):
    report = audit_table(FRAME, "y", FRAME.columns[[2, 7]], where={"flag": True})
    rows = FRAME[FRAME.flag.fillna(False)]
    found = report.to_frame()
    assert (
        found["class 1"]["colour"].to_dict()
        == rows.groupby("colour", observed=True).y.sum().to_dict()
    )
    assert found.points_to["colour", "red"] == "1"
    assert found.examples["7", "-1"] == np.sum(rows[7] == -1)
    assert report.plot(ax).patches[0].get_width() == found.magnitude.max()


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        (FRAME, {"attributes": "color"}, "Did you mean colour"),
        (FRAME, {"predictions": Y}, "by their names"),
        (FRAME, {"names": ["a"]}, "names its own columns"),
        (FRAME.assign(tags=[["a"]] * 300), {"attributes": "tags"}, "holds lists"),
        (FRAME[:0], {}, "no rows"),
    ],
)
def test_a_frame_that_cannot_be_audited_is_refused(frame, arguments, message):
    with pytest.raises(UserError, match=message):
        audit_table(frame, "y", **arguments)
