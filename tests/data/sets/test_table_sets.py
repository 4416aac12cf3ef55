"""Tables as inputs, Adult and COMPAS."""

import numpy as np
import pandas as pd
import pytest

from rdbench_jax import metrics
from rdbench_jax.data.tabular.columns import encode_columns, fit_columns
from rdbench_jax.errors import UserError
from tests.data.fakes import adult, compas
from tests.data.loading import load, notes


def columns_of(dataset, where=slice(None)):
    return {name.split("=")[0] for name in np.array(dataset.column_names)[where]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    adult.write(root)
    compas.write(root)
    return root


def test_a_hand_worked_encoding(caplog):
    frame = pd.DataFrame(
        {"x": ["1,5", "3,5", "NA", "102,5", ""], "kind": ["NA", "b", "", " B", "new"]}
    )
    encodings = fit_columns(frame, np.arange(3), categorical=())
    names = [name for encoding in encodings for name in encoding.names()]
    assert names == ["x", "x=(missing)", "kind=(missing)", "kind=b", "kind=NA"]
    assert encode_columns(encodings, frame).tolist() == [
        [-1, 0, 0, 0, 1],
        [1, 0, 0, 1, 0],
        [0, 1, 1, 0, 0],
        [100, 0, 0, 1, 0],
        [0, 1, 0, 0, 0],
    ]
    assert "2 missing in 'x', 1 missing in 'kind', 1 rare or new in 'kind'" in caplog.text


def test_typed_columns_encode_like_their_text():
    text = pd.DataFrame({"x": ["1,5", "1,125", ""], "code": ["1", "2", ""]})
    encodings = fit_columns(text, np.arange(3), categorical=["code"])
    typed = pd.DataFrame({"Code": [1.0, 2.0, np.nan], "x": [1.5, 1.125, None], "spare": 0})
    np.testing.assert_equal(encode_columns(encodings, typed), encode_columns(encodings, text))
    with pytest.raises(UserError, match="reads the column 'code'"):
        encode_columns(encodings, typed[["x"]])


def encoded(trained, new, **options):
    frame = pd.DataFrame({"x": trained})
    encodings = fit_columns(frame, np.arange(len(frame)), **{"categorical": (), **options})
    return encode_columns(encodings, frame), encode_columns(encodings, pd.DataFrame({"x": new}))


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["1.250", "2,5"], ["1.250"]),
        (["1,250", "2,5"], ["1,250"]),
        (["1,250", "2.5"], ["1,250"]),
        (["1,125", "2,5"], [1.125]),
        (["1,125", "2,5", "NA"], [1.125, "2,5", None]),
        (["1", "0"], [True]),
        (["1", "", "3"], pd.array([1, None], "Int64")),
    ],
)
def test_numbers_alone_are_read_as_within_their_table(trained, new):
    within, alone = encoded(trained, new)
    np.testing.assert_equal(alone, within[: len(new)])


@pytest.mark.parametrize(
    ("trained", "cell"),
    [("2,5", "1.5"), ("2.5", "1,5"), ("2", "1,250"), ("2.5", "many"), ("2.5", np.inf)],
)
def test_a_number_written_otherwise_than_in_training_is_refused(trained, cell):
    with pytest.raises(UserError, match=f"'{cell}', which is not a number written as in training"):
        encoded([trained, "7"], [cell])


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["True", "False"], [1, 0]),
        (["TRUE", "FALSE"], ["1.0", "0"]),
        (["1", "0"], [True, False]),
        (["007", "012"], [7, 12]),
        (["0.00001", "2"], [1e-5, 2.0]),
        (["None", "brick"], [np.nan, "brick"]),
        (["2020-01-05 00:00:00", "2021-03-01 08:00:00"], pd.to_datetime(["2020-01-05"])),
    ],
)
def test_categories_keep_their_meaning_under_the_types_that_pandas_guesses(trained, new):
    within, alone = encoded(trained, new, categorical=["x"])
    np.testing.assert_equal(alone, within[: len(new)])


@pytest.mark.parametrize(("trained", "cell"), [(["07", "007"], 7), (["NA", "", "b"], np.nan)])
def test_a_cell_that_could_be_two_categories_is_refused(trained, cell):
    with pytest.raises(UserError, match="may stand for"):
        encoded(trained, [cell], categorical=["x"])


def test_a_held_out_lookalike_stays_a_new_category():
    frame = pd.DataFrame({"x": ["007", "012", "7"]})
    encodings = fit_columns(frame, np.arange(2), categorical=["x"])
    assert not encode_columns(encodings, frame[2:]).any()


def test_a_word_among_numbers_is_named():
    frame = pd.DataFrame({"weight": [*map(str, range(19)), "12 kg"]})
    with pytest.raises(UserError, match=r"Row 20 .* '12 kg'.*data\.categorical"):
        fit_columns(frame, np.arange(20), categorical=())


@pytest.mark.parametrize("form", ["{}%", "${}", "({})", "{}-"])
def test_decorated_numbers_do_not_become_categories(form):
    frame = pd.DataFrame({"sum": [form.format(number) for number in range(5)]})
    with pytest.raises(UserError, match="not a number"):
        fit_columns(frame, np.arange(5), categorical=())


def test_adult_keeps_rows_with_missing_values(root):
    dataset = load("adult_did", dir=root)
    assert dataset.class_names == ("<=50K", ">50K")
    assert [len(split) for split in dataset.splits().values()] == [136, 24, 40]
    assert "20 missing in 'workclass'" in notes(dataset)
    assert (
        dataset.test.inputs["row"][:, dataset.column_names.index("workclass=(missing)")].sum() == 4
    )
    assert not {"income", "fnlwgt"} & columns_of(dataset)


def test_the_suspects_are_the_attribute_unless_named(root):
    dataset = load("adult_did", dir=root)
    assert columns_of(dataset, dataset.suspect_columns) == {"sex"}
    dataset = load("adult_did", dir=root, suspect_columns="Age, marital_status")
    assert columns_of(dataset, dataset.suspect_columns) == {"age", "marital-status"}


def test_another_target_loses_the_column_that_restates_it(root):
    dataset = load("adult_did", dir=root, target="Education")
    assert dataset.class_names == ("Long", "Short")
    assert not {"education", "education-num"} & columns_of(dataset)


def test_two_attributes_make_joint_groups(root):
    dataset = load("adult_did", dir=root, attribute="sex,education")
    assert dataset.factors == {"sex": ("Female", "Male"), "education": ("Long", "Short")}
    male, short = (dataset.column_names.index(name) for name in ("sex=Male", "education=Short"))
    rows = dataset.test.inputs["row"]
    np.testing.assert_equal(dataset.test.attributes, 2 * rows[:, male] + rows[:, short])
    assert dataset.attribute_names[2] == "Male & Long"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"attribute": "sexx"}, "data.attribute: Unknown column 'sexx'. Did you mean sex"),
        ({"target": "SEX"}, "are both 'sex'"),
        ({"target": "fnlwgt"}, "160 values in 200 rows"),
        ({"suspect_columns": "sex,income"}, "--config.data.suspect_columns"),
    ],
)
def test_impossible_columns_are_refused(root, fields, message):
    with pytest.raises(UserError, match=message):
        load("adult_did", dir=root, **fields)


@pytest.mark.parametrize("target", ["two_year_recid", "score_text"])
def test_compas_reads_no_score_and_no_later_event(root, target):
    assert columns_of(load("compas_did", dir=root, target=target)) == {
        *("sex", "age", "age_cat", "race", "priors_count", "c_charge_degree"),
        *("juv_fel_count", "juv_misd_count", "juv_other_count"),
    }


def test_compas_merges_rare_races_unless_told_not_to(root):
    assert load("compas_did", dir=root).attribute_names == ("Blue", "Other")
    apart = load("compas_did", dir=root, merge_rare_races=False)
    assert apart.attribute_names == ("Asian", "Blue", "Other")


def test_real_adult_has_the_known_magnitudes(real_data):
    dataset = load("adult_did", dir=real_data("adult"))
    assert (len(dataset.train) + len(dataset.validation), len(dataset.test)) == (32_561, 16_281)
    assert dataset.attribute_names == ("Female", "Male")
    assert "share examples" not in notes(dataset)  # though thousands of rows coincide
    magnitudes = metrics.bias_magnitude(dataset.train_counts)
    np.testing.assert_allclose(magnitudes, [0.0687, 0.0104], atol=2e-4)


@pytest.mark.parametrize(("target", "prevalence"), [("two_year_recid", 0), ("score_text", 0.0567)])
def test_real_compas_has_the_known_prevalence(real_data, target, prevalence):
    dataset = load("compas_did", dir=real_data("compas"), target=target, merge_rare_races=False)
    counts = sum(map(dataset.counts, dataset.splits().values()))
    assert counts.sum() == 7214
    assert metrics.bias_prevalence(counts) == pytest.approx(prevalence, abs=1e-4)
