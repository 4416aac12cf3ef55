"""`scale=frozen`, on a backbone so small that NumPy can repeat it."""

import dataclasses
import re
import shutil

import flax.linen as nn
import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from rdbench_jax._core.config_files import shipped_configs
from rdbench_jax._platform import feature_store
from rdbench_jax._platform.devices import AXIS
from rdbench_jax._platform.feature_store import FeatureStore
from rdbench_jax.configuration import load_config
from rdbench_jax.data import DatasetCache
from rdbench_jax.data.images.decoding import ImageFiles
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation import stress_scores
from rdbench_jax.evaluation.summary import summarize_results
from rdbench_jax.experiment import run_experiment
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.classifier import Backbone
from rdbench_jax.recipes import frozen_recipe
from rdbench_jax.runs import backbone_pass, frozen_data
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.run import Run, Shared
from rdbench_jax.sweep.dry_run import dry_run
from rdbench_jax.sweep.plan import Member
from rdbench_jax.trained import load_model
from tests.fake_data import write_celeba
from tests.fake_models import write_tiny_bert
from tests.full_disk import files_limited_to
from tests.tiny_runs import read_log

KERNEL = np.random.default_rng(0).normal(0, 0.05, (12, 8 * 8 * 3)).astype(np.float32)
FACES = 96


class Projection(Backbone):
    PRETRAINED = "unused"

    def encode(self, x, train):
        return nn.tanh(nn.Dense(12, use_bias=False, name="dense")(x.reshape(len(x), -1)))

    @classmethod
    def torch_name(cls, path):
        return "weight"

    @classmethod
    def pixel_statistics(cls, weights):
        return (0.5, 0.5, 0.5), (0.25, 0.5, 1.0)


def by_hand(images):
    return np.tanh(((images / 255 - 0.5) / [0.25, 0.5, 1]).reshape(len(images), -1) @ KERNEL.T)


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "projection", Projection)
    monkeypatch.setenv("RDBENCH_CACHE_DIR", str(tmp_path / "cache"))
    write_celeba(tmp_path / "celeba", FACES)
    save_file({"weight": KERNEL}, tmp_path / "model.safetensors")
    fields = {
        "data.dir": str(tmp_path),
        "data.image_size": 8,
        "backbone.weights": str(tmp_path / "model.safetensors"),
        "adapter.units": 4,
        "train.steps": 10,
        "train.batch_size": 16,
        "train.eval_batch_size": 48,
        "optimizer.learning_rate": 0.03,
        "stress.enabled": False,
    }

    def build(method="erm", bias="natural", **changes):
        changes = {name.replace("__", "."): value for name, value in changes.items()}
        spec = f"celeba_bfr:scale=frozen,model=projection,method={method},bias={bias}"
        return load_config(spec, fields | changes)

    return build


@pytest.fixture
def computed(monkeypatch):
    """How many examples each stored part has held."""
    sizes, add = [], FeatureStore.add
    monkeypatch.setattr(FeatureStore, "add", lambda *a: sizes.append(len(a[1])) or add(*a))
    return sizes


def start(config):
    return Run(config, DatasetCache().load(config), Folder("unwritten"))


def stored(config, split="train"):
    return start(config).dataset.splits()[split].inputs["features"]


def test_features_are_the_backbones_standardised_on_the_training_split(config):
    run = start(config())
    train, test = (by_hand(run.raw_dataset.splits()[s].inputs["image"]) for s in ("train", "test"))
    expected = (test - train.mean(axis=0)) / train.std(axis=0)
    np.testing.assert_allclose(run.dataset.test.inputs["features"], expected, atol=1e-4)


def test_a_pass_says_how_much_is_left_to_compute(config, monkeypatch, caplog):
    def planned():
        return dry_run([Member("", config())], Folder("unwritten"))

    monkeypatch.setattr(frozen_data, "_FEWEST_WORTH_TIMING", 1)
    assert f"{FACES} features to compute" in planned()
    with caplog.at_level("INFO", "rdbench_jax"):
        stored(config())
        stored(config())
    assert caplog.text.count(f"runs over {FACES} inputs, which takes about") == 1
    assert "features cached" in planned()


def test_other_seeds_columns_and_places_reuse_the_features(config, computed, tmp_path):
    first = stored(config())
    assert sum(computed) == FACES
    shutil.copytree(tmp_path / "celeba", tmp_path / "moved" / "celeba")
    shutil.copy(tmp_path / "model.safetensors", tmp_path / "moved")
    moved = str(tmp_path / "moved")
    for changes in (
        {"seed": 1, "method": "group_dro"},
        {"data__target": "Male", "data__attribute": "Blond_Hair"},
        {"data__dir": moved, "backbone__weights": moved},
        {"data__memory_limit_mb": 0},
    ):
        np.testing.assert_array_equal(stored(config(**changes)), first)
    assert sum(computed) == FACES


def test_other_pixels_weights_or_layers_are_computed_again(config, computed, tmp_path, monkeypatch):
    first = stored(config())
    images = tmp_path / "celeba" / "img_align_celeba"
    shutil.copy(images / "000003.jpg", images / "000001.jpg")
    assert not np.allclose(stored(config())[0], first[0])
    assert sum(computed) == FACES  # That picture was known, under another name.

    save_file({"weight": KERNEL[::-1].copy()}, tmp_path / "model.safetensors")
    stored(config())
    assert sum(computed) == 2 * FACES - 1

    class Edited(Projection):
        def encode(self, x, train):
            return super().encode(x, train) ** 2

    monkeypatch.setitem(BACKBONES, "projection", Edited)
    stored(config())
    assert sum(computed) == 3 * FACES - 2

    monkeypatch.setattr(Edited, "pixel_statistics", lambda weights: ((0.5,) * 3, (0.25, 0.5, 0.9)))
    stored(config())
    assert sum(computed) == 4 * FACES - 3


def test_a_preparation_that_differs_only_in_a_large_constant_is_computed_again(config, computed):
    dataset = DatasetCache().load(config())
    for seed in (0, 0, 1):
        mask = np.random.default_rng(seed).random((8, 8, 3), np.float32)
        masked = dataclasses.replace(dataset, prepare=lambda x, mask=mask: x["image"] * mask / 255)
        assert Run(config(), masked, Folder("unwritten")).dataset
    assert sum(computed) == 2 * FACES


def test_an_interrupted_pass_resumes_and_a_damaged_part_is_replaced(config, monkeypatch, tmp_path):
    monkeypatch.setattr(backbone_pass, "_BATCH", 2)
    monkeypatch.setattr(feature_store, "_BATCHES_IN_A_PART", 2)
    sizes, add = [], FeatureStore.add

    def add_until_interrupted(store, keys, features):
        add(store, keys, features)
        sizes.append(len(keys))
        if len(sizes) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(FeatureStore, "add", add_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        stored(config("poe+did"))
    resumed = stored(config("poe+did"))
    assert sum(sizes) == FACES + 72  # Only training and validation faces are destroyed.

    for part in list((tmp_path / "cache" / "features").rglob("*.npz"))[::2]:
        part.write_bytes(part.read_bytes()[:400] + bytes(20) + part.read_bytes()[420:])
    np.testing.assert_allclose(stored(config("poe+did")), resumed, atol=1e-5)
    assert sum(sizes) > FACES + 72


def test_a_full_disk_costs_only_the_cache(config, caplog, tmp_path):
    run = start(config())
    with files_limited_to(500):
        features = run.dataset.train.inputs["features"]
    assert "aren't cached" in caplog.text
    assert not list((tmp_path / "cache" / "features").rglob("*.*"))
    np.testing.assert_array_equal(features, stored(config()))


def test_did_shows_the_auxiliary_network_stored_draws_of_the_destroyed_images(config):
    run = start(config("lff+did", did__transform="center_occlusion"))
    images = run.raw_dataset.train.inputs["image"].astype(float)
    plain = by_hand(images)
    images[:, 2:6, 2:6] = 127.5
    expected = (by_hand(images) - plain.mean(axis=0)) / plain.std(axis=0)
    np.testing.assert_allclose(run.dataset.train.inputs["features"][:, 1], expected, atol=1e-4)

    run = start(config("jtt+did", adapter__draws=2, did__patch_size=2))
    versions, view = run.dataset.train.inputs["features"], run.networks.last.previous.views
    seen = jax.vmap(lambda x: view["auxiliary"](jax.random.key(0), x), axis_name=AXIS)
    which = (seen(versions[None])[0][:, None] == versions).all(axis=2)
    assert not which[:, 0].any()
    assert which[:, 1:].any(axis=1).all()
    assert (which[:, 1:].mean(axis=0) < 0.8).all()


@pytest.mark.slow
def test_the_penalty_keeps_the_features_near_the_backbones(config, tmp_path):
    changes = []
    for penalty in (0.0, 100.0):
        run_experiment(config(adapter__penalty=penalty, train__steps=50), tmp_path / str(penalty))
        adapted = load_model(tmp_path / str(penalty)).features("train")
        changes.append(np.mean((adapted - stored(config())) ** 2))
    assert changes[1] < changes[0] / 20


@pytest.mark.parametrize("method", ["group_dro+bfr", "disent+did+erase"])
@pytest.mark.slow
def test_a_finished_run_predicts_from_files_and_exports_the_whole_model(config, tmp_path, method):
    results = run_experiment(config(method), tmp_path / "run")
    model = load_model(tmp_path / "run")
    files = sorted((tmp_path / "celeba" / "img_align_celeba").iterdir())[2::4]
    np.testing.assert_allclose(model.probabilities(files), model.probabilities("test"), atol=1e-4)
    hits = model.probabilities(files).argmax(axis=1) == start(config()).raw_dataset.test.labels
    assert results["test"]["accuracy"] == pytest.approx(hits.mean())
    assert hits.mean() > 0.9
    model.export(tmp_path / "whole.safetensors")
    exported = load_file(tmp_path / "whole.safetensors")
    np.testing.assert_array_equal(exported["params/backbone/encoder/dense/kernel"], KERNEL.T)

    save_file({"weight": -KERNEL}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="other weights"):
        load_model(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["poe+did", "disent", "dfr", "lisa", "cnc"])
def test_each_kind_of_method_learns_on_stored_features(config, tmp_path, method):
    fields = {"train__steps": 40, "adapter__units": 0}
    assert run_experiment(config(method, **fields), tmp_path / "run")["test"]["accuracy"] > 0.8


@pytest.mark.slow
def test_a_users_texts_train_and_predict(tmp_path):
    words = np.random.default_rng(0).choice(["red", "blue", "one", "two"], (200, 3))
    rows = [f"{('bad', 'good')[i % 2]} {' '.join(row)},{i % 2}" for i, row in enumerate(words)]
    (tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    fields = {
        "data.path": str(tmp_path / "texts.csv"),
        "data.text": "text",
        "data.target": "label",
        "backbone.weights": write_tiny_bert(tmp_path / "bert", ["good", "bad", *words.flat]),
    }
    run_experiment(load_config("custom:scale=frozen,method=jtt+did", fields), tmp_path / "run")
    predictions = load_model(tmp_path / "run").predict(["good red one two", "bad red one two"])
    assert predictions.tolist() == ["1", "0"]


def test_what_cannot_be_frozen_is_refused_before_the_backbone_runs(config, computed, refusal):
    assert "runs a pretrained backbone" in refusal("--config=digits_did:scale=frozen")
    for changes, message in (
        ({"augment__flip": True}, "augment.flip has no meaning"),
        ({"backbone__weights": ""}, "has no weights"),
        ({"monitor__layers": "backbone/dense"}, "backbone/hidden"),
        ({"method": "lff+did", "did__patch_size": 3}, "doesn't cut images of 8 x 8"),
    ):
        with pytest.raises(ValueError, match=message):
            start(config(**changes))
    assert not computed


def test_runs_that_share_a_freezer_get_their_own_features_and_hash_them_once(config, monkeypatch):
    configs = [
        config(),
        config("lff+did"),
        config(data__target="Bald"),
        *(config(bias="unbiased", seed=seed) for seed in (0, 1)),
    ]
    alone = list(map(stored, configs))
    assert not np.array_equal(*alone[-2:])
    hashed, digests = [], frozen_data.example_digests
    monkeypatch.setattr(frozen_data, "example_digests", lambda s: hashed.append(1) or digests(s))
    datasets = DatasetCache()

    def shared(config):
        run = Run(config, datasets.load(config), Folder("unwritten"), shared=Shared.of(datasets))
        return run.dataset.train.inputs["features"]

    for each, expected in zip([*configs, config(seed=5)], [*alone, alone[0]], strict=True):
        np.testing.assert_array_equal(shared(each), expected)
    once = 3 * len(configs) - 2  # The digests of a subsample are on disk.
    assert len(hashed) == once
    monkeypatch.setattr(frozen_data, "_MOST_BYTES_KEPT", 0)
    shared(configs[0]), shared(configs[1])
    assert len(hashed) == once + 3


def test_a_stress_test_without_probes_reports_only_its_heads(config, tmp_path):
    results = run_experiment(config(stress__enabled=True, stress__probes=False), tmp_path / "run")
    assert "shortcut_gap" in results["stress"]
    assert not [name for name in results["stress"] if re.search("probe|guess|projected", name)]
    assert "probe" not in summarize_results(results)


def test_every_config_of_photographs_or_text_has_a_frozen_recipe():
    without = {
        n for n in shipped_configs() if not load_config(f"{n}:scale=frozen").backbone.weights
    }
    assert without == {
        "adult_did",
        "compas_did",
        "cmnist_did",
        "did_ablation",
        "quickstart",
        "rdbench",
        "rdbench_paper",
        "digits_did",
    }


def test_the_frozen_recipe_refuses_another_scale_and_leaves_a_text_model_to_the_datas_check(config):
    with pytest.raises(UserError, match="scale=full"):
        frozen_recipe(load_config("celeba_bfr"))
    mismatched = load_config("celeba_bfr:scale=frozen,model=bert")
    with pytest.raises(UserError, match="cannot read image data"):
        Run(mismatched, DatasetCache().load(config()), Folder("unwritten"))


def test_bfr_without_an_adapter_gets_a_note(config):
    for units in (0, 4):
        run = start(config("group_dro+bfr", adapter__units=units))
        assert ("+bfr changes nothing" in run.describe()) == (units == 0)


def test_the_monitor_draws_curves_and_changes_no_result(config, tmp_path):
    watched, plain = (
        run_experiment(
            config(monitor__every=every, train__selection="val_accuracy"), tmp_path / f"{every}"
        )
        for every in (4, 0)
    )
    log = read_log(tmp_path / "4")
    assert [line["step"] for line in log if "monitor/backbone/w_ibmi" in line] == [4, 8, 10]
    assert (watched["selection"], watched["geometry"]) == (plain["selection"], plain["geometry"])


def test_xrms_twins_see_the_features_before_standardisation(config):
    run = start(config("xrm"))
    seen = run.networks.last.previous.views["twin_a"]
    versions = run.dataset.train.inputs["features"]
    shown = jax.vmap(seen, (None, 0), axis_name=AXIS)(jax.random.key(0), versions[None])[0]
    np.testing.assert_allclose(shown, by_hand(run.raw_dataset.train.inputs["image"]), atol=1e-5)


@pytest.mark.slow
def test_a_tuned_network_gets_the_guess_of_a_frozen_pass(config, computed):
    frozen = config("group_dro+guess", guess__sample=20)
    fields = {"data.dir": frozen.data.dir, "backbone.weights": frozen.backbone.weights}
    fields |= {"data.image_size": 8, "guess.sample": 20, "backbone.frozen": 0}
    tuned = load_config("celeba_bfr:scale=small,model=projection,method=group_dro+guess", fields)
    first = start(frozen)._guessed
    assert FACES < sum(computed) <= FACES + 2 * 20
    second = start(tuned)._guessed
    assert sum(computed) <= FACES + 2 * 20
    assert [*first.dataset.train.inputs, *second.dataset.train.inputs] == ["features", "image"]
    assert list(first.tails) == ["classes", "thumbnail", "patch_shuffle"]
    assert first.tails == second.tails


def test_a_streamed_photograph_is_read_once_for_all_its_views(config, monkeypatch):
    run = start(config("lff+did", data__memory_limit_mb=0, adapter__draws=3))
    # This leaves the digests cached, as any earlier run does.
    frozen_data.count_missing(run.config, run.raw_dataset, run.networks.backbone)
    sizes, read = [], ImageFiles.__getitem__
    monkeypatch.setattr(ImageFiles, "__getitem__", lambda *a: sizes.append(a[1].size) or read(*a))
    assert run.dataset.train.inputs["features"].shape[1] == 4
    assert sum(size for size in sizes if size > 1) == FACES  # Single ones only give the shape.


def test_heads_are_fitted_once_for_runs_with_the_same_features(config, monkeypatch, tmp_path):
    fits, fit, datasets = [], stress_scores.FreshHeads, DatasetCache()
    monkeypatch.setattr(stress_scores, "FreshHeads", lambda *a, **k: fits.append(1) or fit(*a, **k))

    def tested(name, method="erm", **fields):
        fields |= {"stress__enabled": True, "stress__probes": False}
        return run_experiment(config(method, **fields), tmp_path / name, datasets)["stress"]

    assert (tested("erm"), len(fits)) == (tested("dfr", "dfr"), 1)
    tested("longer", train__steps=11)
    tested("other c", stress__inverse_l2=0.5)
    assert len(fits) == 3
