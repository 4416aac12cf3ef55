"""What methods of several stages, encoders or heads leave in a folder, and how it is read."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest

from rdbench_jax.data import DATASETS
from rdbench_jax.data.dataset import Split
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation import caveats
from rdbench_jax.evaluation.handover import make_guide
from rdbench_jax.experiment import run_experiment
from rdbench_jax.methods.networks import Networks
from rdbench_jax.models.tokenizer import encode
from rdbench_jax.runs.run import open_run
from rdbench_jax.trained import load_model
from rdbench_jax.training.step import build_steps
from rdbench_jax.training.train import train
from tests.fake_models import write_tiny_bert
from tests.methods.toy import TOY, UNLABELLED, toy_config, toy_run, with_splits
from tests.tiny_runs import read_log, saved_steps


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Runs a method to its end, with `dataset` in place of the digits."""

    def start(options, dataset=TOY, **overrides):
        monkeypatch.setitem(DATASETS, "digits", DATASETS["digits"]._replace(load=lambda _: dataset))
        return run_experiment(toy_config(options, **overrides), tmp_path)

    return start


def accuracy(logits, split):
    return pytest.approx(np.mean(logits.argmax(axis=1) == split.labels))


@pytest.mark.slow
def test_disent_predicts_from_both_encoders_everywhere(run, tmp_path):
    results = run("method=disent", monitor__layers="backbone/hidden1")
    finished, trained = open_run(tmp_path)
    variables, images = trained.variables, TOY.test.inputs["x"]
    apply = jax.jit(finished.networks.model.apply)
    main, auxiliary = (apply(variables[name], images) for name in ("main", "auxiliary"))
    from_auxiliary = auxiliary.features @ variables["main_link"]["params"]["kernel"]
    assert np.abs(from_auxiliary).max() > 0.1

    logits, features = finished.outputs(finished.raw_predictor(variables), TOY.prepare, TOY.test)
    np.testing.assert_allclose(logits, main.logits + from_auxiliary, atol=1e-4)
    np.testing.assert_allclose(features, np.hstack([main.features, auxiliary.features]), atol=1e-4)
    assert results["test"]["accuracy"] == accuracy(logits, TOY.test)
    assert list(results["geometry"]) == ["backbone/hidden1", "backbone"]


def test_dfrs_new_head_is_the_one_that_is_saved_and_its_validation_is_flagged(run, tmp_path):
    results = run("method=dfr")
    assert (results["group_labels_used"], results["validation_held_out"]) == (["retraining"], False)
    assert "not held out" in results["notes"][0]
    model = load_model(tmp_path)
    kernel = model.variables["params"]["head"]["kernel"]
    assert 0 < np.count_nonzero(kernel) < 16
    assert results["test"]["accuracy"] == accuracy(model.probabilities("test"), TOY.test)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "uses"),
    [("erm", ["training"]), ("disent", ["training"]), ("dfr", ["training", "retraining"])],
)
def test_erase_leaves_a_classs_groups_one_centroid_and_a_head_that_reads_the_rest(
    run, tmp_path, method, uses
):
    results = run(f"method={method}+erase", monitor__layers="backbone/hidden1", erase__inverse_l2=1)
    model, train = load_model(tmp_path), TOY.train
    features, groups = model.features("train"), 2 * train.labels + train.attributes
    centroids = np.array([features[groups == group].mean(axis=0) for group in range(4)])
    np.testing.assert_allclose(centroids[::2], centroids[1::2], atol=1e-5)
    assert np.linalg.norm(centroids[0] - centroids[2]) > 0.1
    assert results["test"]["accuracy"] == accuracy(model.probabilities("test"), TOY.test)
    assert results["test"]["worst_group_accuracy"] > 0.7
    assert results["group_labels_used"] == uses


def test_erases_saved_model_is_as_sure_as_it_is_right(run, tmp_path):
    results = run("method=erm+erase")
    confidence = load_model(tmp_path).probabilities("test").max(axis=1).mean()
    assert confidence == pytest.approx(results["test"]["accuracy"], abs=0.05)


def test_erase_is_refused_without_attributes_or_where_it_would_leave_nothing(run):
    with pytest.raises(UserError, match="needs attribute labels"):
        run("method=erm+erase", UNLABELLED)
    with pytest.raises(UserError, match="up to 16 directions"):
        run("method=erm+erase", dataclasses.replace(TOY, attribute_names=tuple("abcdefghi")))


def test_a_note_says_when_the_auxiliary_network_follows_the_class():
    note = caveats.auxiliary_follows_class
    assert "method=erm" in note({"follows_class": 0.6, "follows_attribute": 0.4})[0]
    assert note({"follows_class": 0.4, "follows_attribute": 0.6}) == note(None) == []


def early_notes(options, dataset=TOY, **overrides):
    config = toy_config(options, **overrides)
    return " ".join(caveats.before_training(config, Networks(config, dataset).last, dataset))


def test_dfr_says_when_its_smallest_validation_group_is_small():
    small = dataclasses.replace(TOY, validation=TOY.validation.take(np.arange(100)))
    assert "(bottom, green) has only 4 example(s)" in early_notes("method=dfr", small)
    assert "smallest" not in early_notes("method=dfr") + early_notes("method=erm", small)


def test_choosing_on_a_debiased_validation_split_counts_as_using_group_labels(run):
    results = run("method=erm", train__selection="val_accuracy")
    assert results["group_labels_used"] == ["selection"]
    assert "less biased than the training split" in results["notes"][0]
    as_biased = dataclasses.replace(TOY, validation=TOY.train)
    by_design = dataclasses.replace(as_biased, debiased_validation=True)
    assert early_notes("method=erm", by_design, train__selection="val_worst_class")
    assert not early_notes("method=erm", as_biased, train__selection="val_accuracy")
    assert not early_notes("method=erm", train__selection="last")


@pytest.mark.parametrize(("aligned", "conflicting"), [(0.1, 0.9), (0.6, 0.9), (0.4, 0.4)])
def test_a_model_that_learns_the_opposite_shortcut_gets_a_note(aligned, conflicting):
    figures = {"aligned_accuracy": aligned, "conflicting_accuracy": conflicting}
    assert bool(caveats.reversed_shortcut(figures, TOY)) == (aligned == 0.1)


def test_dfr_is_refused_if_validation_lacks_a_class():
    lacking = dataclasses.replace(TOY, validation=TOY.validation.take(np.arange(64)))
    with pytest.raises(UserError, match="no example of the class 'bottom'"):
        toy_run(toy_config("method=dfr"), "unused", lacking)


def test_xrm_trains_and_selects_without_any_attributes(run, tmp_path):
    # Recipes ask for this rule, and XRM's own groups then stand in.
    results = run(
        "method=xrm", UNLABELLED, train__selection="val_worst_group", train__eval_every=10
    )
    assert results["group_labels_used"] == []
    assert results["selection"]["rule"] == "val_worst_inferred_group"
    assert results["stages"] == [{"name": "twins", "steps": 15}]

    labels, minority = TOY.validation.labels, np.load(tmp_path / "guide.npz")["validation_marks"]
    hits = load_model(tmp_path).probabilities("validation").argmax(axis=1) == labels
    groups = 2 * labels + minority
    best = max(line["validation/worst_inferred_group_accuracy"] for line in read_log(tmp_path))
    assert best == pytest.approx(min(hits[groups == g].mean() for g in set(groups)))
    with pytest.raises(UserError, match="needs a method that infers groups"):
        toy_run(toy_config("method=erm", train__selection="val_worst_inferred_group"), tmp_path)


def test_dids_draws_for_a_guide_follow_the_seed_and_not_the_evaluation_batch():
    networks = Networks(toy_config("method=jtt+did"), TOY)
    # Random weights, so that the shuffle decides the prediction.
    rng = np.random.default_rng(0)
    shapes = networks.shapes(networks.last.previous)
    previous = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(x.dtype), shapes)

    def errors(**settings):
        config = toy_config("method=jtt+did", **settings)
        return make_guide(config, TOY, networks, networks.last, previous).marks

    np.testing.assert_array_equal(errors(), errors(train__eval_batch_size=20))
    assert np.mean(errors() != errors(seed=1)) > 0.05


@pytest.mark.slow
def test_seeds_side_by_side_get_guides_of_their_own_and_survive_the_loss_of_one(tmp_path):
    configs = [toy_config("method=jtt+did", seed=seed, jtt__steps=20) for seed in (0, 1)]
    networks = Networks(configs[0], TOY)
    steps = build_steps(configs[0], networks)
    folders = [tmp_path / "a", tmp_path / "b"]
    runs = [toy_run(c, folder, TOY, networks) for c, folder in zip(configs, folders, strict=True)]
    results = train(runs, [steps] * 2)()
    assert (saved_steps(folders[0] / "stages/errors"), saved_steps(folders[0])) == ([20], [30])
    # Seeing only the colours, the first network gets the conflicting examples wrong.
    for guide in (result["guide"] for result in results):
        assert guide["marked_conflicting"] > 0.7 > 0.3 > guide["marked_aligned"]
    assert results[0]["geometry"] != results[1]["geometry"]

    (folders[1] / "guide.npz").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"guide\.npz is damaged\. Delete it"):
        train(runs, [steps] * 2)()
    (folders[1] / "guide.npz").unlink()
    shutil.rmtree(folders[1] / "checkpoints")
    assert train(runs, [steps] * 2)() == results
    # Once the guides are there, the earlier stages' folders may go.
    shutil.rmtree(folders[0] / "stages")
    assert train(runs, [steps] * 2)() == results
    assert not (folders[0] / "stages").exists()


@pytest.mark.slow
def test_both_stages_and_encoders_start_from_a_pretrained_text_model_and_keep_it_frozen(
    run, tmp_path, tmp_path_factory
):
    words = ["top", "bottom", "red", "green"]
    weights = write_tiny_bert(tmp_path_factory.mktemp("bert"), words, family="distilbert", depth=1)

    def as_text(split):
        texts = [
            f"{words[y]} {words[2 + s]}"
            for y, s in zip(split.labels, split.attributes, strict=True)
        ]
        return Split({"x": encode(weights, texts, None, 6)}, split.labels, split.attributes)

    results = run(
        "method=bed+did,model=distilbert",
        with_splits(as_text, modality="text"),
        backbone__weights=weights,
        backbone__frozen=1,
        backbone__bottleneck=4,
        did__transform="word_shuffle",
        optimizer__weight_decay=1e-4,
        bed__members=1,
        bed__votes=1,
    )
    assert results["test"]["accuracy"] > 0.7
    main, auxiliary = (
        open_run(tmp_path)[1].variables[name]["params"]["backbone"]
        for name in ("main", "auxiliary")
    )
    jax.tree.map(np.testing.assert_array_equal, main["embeddings"], auxiliary["embeddings"])
    assert not np.array_equal(*(jax.tree.leaves(one["layer1"])[0] for one in (main, auxiliary)))
