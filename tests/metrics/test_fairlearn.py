"""A second opinion on the accuracies by group."""

import numpy as np
import pandas as pd
import pytest

from rdbench_jax import metrics

pytestmark = pytest.mark.slow


def drawn(_):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "sex": rng.choice(["Female", "Male"], 2000),
            "race": rng.choice(list("abc"), 2000, p=[0.8, 0.198, 0.002]),
            "age": rng.integers(18, 80, 2000),
        }
    )
    labels = rng.integers(3, size=2000)
    return people, labels, np.where(rng.random(2000) < people.age / 80, labels, 0)


def compas(real_data):
    people = pd.read_csv(real_data("compas") / "compas" / "compas-scores-two-years.csv")
    return people, people.two_year_recid.to_numpy(), (people.decile_score > 4).to_numpy(int)


@pytest.mark.parametrize("columns", [["sex", "race"], ["band"], ["sign"]], ids="+".join)
@pytest.mark.parametrize("data", [drawn, compas])
def test_the_accuracies_are_those_of_a_metric_frame(data, columns, real_data):
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import accuracy_score

    people, labels, predictions = data(real_data)
    people = people.assign(
        band=pd.cut(people.age, [0, 25, 45, 100]), sign=np.where(people.sex == "Male", 1, -1)
    )
    theirs = MetricFrame(
        metrics=accuracy_score,
        y_true=labels,
        y_pred=predictions,
        sensitive_features=people[columns]
        .astype(str)
        .assign(y=labels.astype(str))[["y", *columns]],
    )
    ours = metrics.group_accuracy(predictions, labels, people[columns].squeeze())

    found = ours.to_frame().accuracy.dropna().rename(str)
    assert found.to_dict() == pytest.approx(theirs.by_group.dropna().to_dict())
    assert ours.mean().value == pytest.approx(theirs.overall)
    assert ours.worst_group().value == pytest.approx(theirs.group_min())
    assert ours.balanced().value == pytest.approx(theirs.by_group.mean())
