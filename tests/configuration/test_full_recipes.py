"""The full recipes hold the values of their sources."""

import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.methods import build_method
from rdbench_jax.methods.stage import Task, in_steps


@pytest.mark.parametrize(
    "name",
    ["celeba_bfr", "bar_did", "nico_did", "dogs_cats_bfr", "waterbirds_did", "urbancars_bfr"],
)
def test_only_a_full_recipes_resnet_starts_from_torchvisions_weights(name):
    for model in ("resnet18", "resnet50"):
        for scale, kind in (("full", "tv"), ("small", "a1"), ("frozen", "a1")):
            weights = load_config(f"{name}:model={model},scale={scale}").backbone.weights
            # Waterbirds' published figures on frozen features are those of torchvision's.
            is_published = (name, model, scale) == ("waterbirds_did", "resnet50", "frozen")
            assert weights == f"timm/{model}.{'tv' if is_published else kind}_in1k"
    assert load_config(f"{name}:model=vit").backbone.weights == "facebook/dinov2-small"


@pytest.mark.parametrize(
    ("name", "examples", "epochs", "upweight", "rate", "decay"),
    [
        ("waterbirds_did", 4795, 60, 100, 1e-5, 1.0),
        ("celeba_did", 162_770, 1, 50, 1e-5, 0.1),
        ("multinli_did", 206_175, 2, 4, 2e-5, 0),
        ("civilcomments_did", 269_038, 2, 6, 1e-5, 0.01),
        ("urbancars_bfr", 8000, 1, 100, 1e-3, 1e-4),
    ],
)
def test_jtt_has_its_published_settings(name, examples, epochs, upweight, rate, decay):
    config = load_config(f"{name}:method=jtt", {"train.batch_size": 48})
    first = build_method(config, Task(2, 2, (1,), 1, None, train_size=examples)).previous
    assert first.steps * 48 / examples == pytest.approx(epochs, rel=0.02)
    assert config.jtt.upweight == upweight
    assert (config.optimizer.learning_rate, config.optimizer.weight_decay) == (rate, decay)


def decays_and_rates(spec):
    config = in_steps(load_config(spec), 5000)
    stages = build_method(config, Task(2, 2, (1,), 1, None, train_size=5000)).stages()
    settings = [{**config.optimizer, **stage.optimizer} for stage in stages]
    return [(each["weight_decay"], each["learning_rate"]) for each in settings]


@pytest.mark.parametrize("name", ["waterbirds", "celeba", "multinli", "civilcomments"])
def test_xrm_stays_within_its_authors_range_of_decays_in_both_stages(name):
    (twins, _), (last, _) = decays_and_rates(f"{name}_did:method=xrm")
    assert max(twins, last) <= 1e-3


def test_cnc_has_a_regularised_first_network_and_its_own_rates():
    assert decays_and_rates("waterbirds_did:method=cnc") == [(1.0, 1e-5), (1e-3, 1e-4)]
    assert decays_and_rates("celeba_did:method=cnc") == [(0.1, 1e-5), (0.1, 1e-5)]


@pytest.mark.parametrize("name", ["multinli_did", "civilcomments_did"])
def test_only_the_full_text_recipes_have_dropout(name):
    rates = [load_config(f"{name}:scale={s}").backbone.dropout for s in ("full", "small", "frozen")]
    assert rates == [0.1, 0, 0]


@pytest.mark.parametrize("name", ["celeba_did", "waterbirds_did", "urbancars_bfr", "multinli_did"])
def test_a_checkpoint_is_chosen_by_groups_only_if_the_method_reads_them(name):
    expected = {
        "val_worst_class": ["erm", "lff+did", "jtt"],
        "val_worst_inferred_group": ["xrm"],
        "val_worst_group": ["group_dro", "dfr", "erm+bfr", "lff+erase"],
    }
    for rule, methods in expected.items():
        for method in methods:
            assert load_config(f"{name}:method={method}").train.selection == rule
