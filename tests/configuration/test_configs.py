import re

import pytest

from rdbench_jax._core.config_files import shipped_configs
from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.schema import declared
from rdbench_jax.configuration.values import flatten
from rdbench_jax.experiment import run_experiment
from rdbench_jax.main import main
from rdbench_jax.training.progress import Progress
from tests.tiny_runs import sweep_members, tiny_flags


@pytest.mark.parametrize("name", shipped_configs())
@pytest.mark.parametrize("options", ["", "scale=small", "scale=small,method=lff+did+bfr,model=cnn"])
def test_every_shipped_config_builds_and_is_locked(name, options):
    config = load_config(f"{name}:{options}")
    assert config == load_config(f"{shipped_configs()[name]}:{options.upper()}")
    with pytest.raises(AttributeError, match="locked"):
        config.train.stpes = 1


@pytest.mark.parametrize("name", shipped_configs())
def test_erm_draws_uniform_batches_in_every_config(name):
    for scale in ("full", "small"):
        assert load_config(f"{name}:scale={scale},method=erm").train.sampler == "uniform"


def test_the_watermarks_control_differs_from_its_default_only_in_bfr():
    default, control = (flatten(load_config(f"watermark_bfr:{o}")) for o in ("", "method=rwg"))
    assert (default["method"], default["train.sampler"]) == ("rwg+bfr", "group_balanced")
    assert {name for name in default if default[name] != control[name]} == {"method", "recipe"}


def test_a_method_given_as_a_flag_gets_its_own_recipe():
    config = load_config("celeba_bfr", {"method": "erm"})
    assert (config.train.sampler, config.optimizer.weight_decay) == ("uniform", 1e-4)
    assert load_config("celeba_bfr").train.sampler == "group_balanced"


def test_a_bias_changed_after_the_recipe_was_built_is_refused(tmp_path):
    config = load_config("cmnist_did")
    config.bias = "hmhp"
    with pytest.raises(ValueError, match="was built for cmnist:"):
        run_experiment(config, tmp_path)


def test_a_flag_without_effect_gets_a_note(capsys, tmp_path):
    flags = ["--config.did.patch_size=4", "--config.lff.q=0.5", f"--workdir={tmp_path}"]
    main(["--config=cmnist_did", *flags])
    message = capsys.readouterr().err
    assert "did.patch_size has no effect" in message
    assert "lff.q" not in message


def test_a_sweeps_members_are_the_single_runs_and_given_values_narrow_it():
    members = sweep_members("celeba_stress:scale=small", {"train.steps": "7"})
    assert len(members) == 9
    assert members[1] == load_config(
        "celeba_bfr:scale=small,method=erm", {"train.steps": 7, "seed": 1}
    )
    (only,) = sweep_members("celeba_stress:method=lff", {"seed": "5"})
    assert (only.method, only.seed) == ("lff", 5)


def shown(capsys, *flags):
    """The fields that --help lists after these flags."""
    assert main([*map(str, flags), "--help"]) == 0
    return dict(re.findall(r"^  --config\.(\S+?)=(.*)$", capsys.readouterr().out, re.MULTILINE))


@pytest.mark.parametrize(
    ("flags", "field", "value"),
    [
        ("--config.seed 3", "seed", "3"),
        ("--config.seed=3 --config.seed=4", "seed", "4"),
        ("--config.augment.flip", "augment.flip", "true"),
        ("--config.augment.flip --config.seed=1", "augment.flip", "true"),
        ("--noconfig.stress.enabled", "stress.enabled", "false"),
        ("--config.stress.enabled false", "stress.enabled", "false"),
        ("--config.stress.enabled=FALSE", "stress.enabled", "false"),
        ("--config.stress.enabled=0", "stress.enabled", "false"),
        ("--config.sweep.seed=(1,2)", "sweep.seed", "(1,2)"),
        ("--config.sweep.seed 1,2", "sweep.seed", "(1,2)"),
        ("--config.sweep.method=erm,lff+did", "sweep.method", "(erm,lff+did)"),
        ("--config.monitor.layers=", "monitor.layers", "()"),
        ("--config.stress.strengths=[0,100]", "stress.strengths", "(0,100)"),
        ("--config.optimizer.learning_rate=1", "optimizer.learning_rate", "1.0"),
        ("--config.method group_dro", "train.sampler", "group_balanced"),
        ("--config.data.num_biased -1 --config.bias=hmhp", "data.num_biased", "-1"),
    ],
)
def test_a_flag_works_in_each_spelling_before_or_after_the_config(capsys, flags, field, value):
    assert shown(capsys, "--config=celeba_bfr", *flags.split())[field] == value
    assert shown(capsys, *flags.split(), "--config", "celeba_bfr")[field] == value


def test_flags_may_come_from_a_file(capsys, tmp_path):
    (tmp_path / "flags").write_text("--config=cmnist_did\n# a comment\n--config.lff.q=0.5\n")
    assert shown(capsys, f"--flagfile={tmp_path / 'flags'}")["lff.q"] == "0.5"


def test_a_stray_argument_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--config=digits_did", "--wrokdir=x"])
    assert "unrecognized arguments: --wrokdir=x" in capsys.readouterr().err


@pytest.mark.parametrize("name", shipped_configs())
def test_every_field_is_declared_with_its_meaning(name):
    config = load_config(name)
    meanings = {name: field.meaning for name, field in declared(config).items()}
    assert [field for field in flatten(config) if not meanings.get(field)] == []


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--config=celeba"], "celeba_bfr"),
        (["--config=digits_did:method=groupdro"], "Did you mean group_dro?"),
        (["--config=digits_did:method=erm+did"], "erm+did makes no sense"),
        (["--config=digits_did:method=lff+dd"], "Did you mean did?"),
        (["--config=digits_did:model=vgg"], "resnet18"),
        (["--config=digits_did:scale=tiny"], "small"),
        (["--config=digits_did:bias=high"], "hmhp"),
        (["--config=digits_did:seed=1"], "--config.seed"),
        (["--config=celeba_bfr:bias=hlmp"], "Unknown bias"),
        (["--config=digits_did", "--config.train.stpes=1"], "Did you mean train.steps"),
        (["--config=digits_did", "--config.train.steps=many"], "whole number"),
        (["--config=digits_did", "--config.stress.enabled=maybe"], "true or false"),
        (["--config=digits_did", "--noconfig.stress.enabled=true"], "does not take an argument"),
        (["--config=digits_did", "--config.train.steps=0"], "train.steps must be"),
        (["--config=digits_did", "--config.optimizer.learning_rate=nan"], "above 0"),
        (["--config=digits_did", "--config.train.selection=test"], "val_worst_group"),
        (["--config=digits_did", "--config.sweep.seed=1,1"], "twice"),
        (["--config=digits_did", "--config.sweep.method=erm,lf"], "Did you mean lff or self?"),
        (["--config=digits_did", "--config.data.correlation=1.5"], "[0, 1]"),
        (["--config=digits_did", "--config.data.num_biased=11"], "10 attribute values"),
        (["--config=digits_did", "--config.data.correlation=0.01"], "Impossible bias"),
        (tiny_flags(train__batch_size=30), "doesn't divide among 4 devices"),
        (tiny_flags(monitor__layers="hidden1"), "backbone/hidden1"),
        (["--config=cmnist_did", "--config.data.name=celeba"], "was built for cmnist"),
        (["--config=cmnist_did"], "DIR/mnist/train-images-idx3-ubyte"),
        (
            ["--config=celeba_stress", "--config.data.dir=nowhere"],
            "DIR/celeba/list_attr_celeba.txt",
        ),
    ],
)
def test_a_mistake_gets_its_cause_and_remedy(refusal, flags, expected):
    assert expected in refusal(*flags)


def test_a_mistake_in_a_users_config_file_names_its_line(tmp_path, refusal):
    recipe = shipped_configs()["cmnist_did"].read_text()
    (tmp_path / "mine.py").write_text(recipe.replace("config.lff.q =", "config.lff.p ="))
    assert f"{tmp_path / 'mine.py'}, line" in refusal(f"--config={tmp_path / 'mine.py'}")
    (tmp_path / "deaf.py").write_text(recipe.replace("base_config(options", "base_config(''"))
    assert "ignores method=erm" in refusal(f"--config={tmp_path / 'deaf.py'}:method=erm")


def test_half_a_cluster_setting_is_refused(refusal, monkeypatch):
    monkeypatch.setenv("RDBENCH_NUM_PROCESSES", "2")
    assert "RDBENCH_COORDINATOR_ADDRESS" in refusal(*tiny_flags())


def test_help_lists_a_configs_fields(capsys):
    assert main(["--config=celeba_bfr", "--help"]) == 0
    used, unused = capsys.readouterr().out.split("fields without effect")
    assert "--config.data.target=Blond_Hair\n      The class: any of the 40 columns" in used
    assert "It must be from 8 to 1,024." in used
    assert "--config.lff.q=0.0" in unused


def test_the_full_recipe_on_a_cpu_names_the_small_one_before_any_work(capsys, tmp_path):
    main(["--config=celeba_bfr", f"--workdir={tmp_path}"])
    assert "scale=small" in capsys.readouterr().err.partition("Error")[0]


@pytest.mark.parametrize(("later_steps", "scale"), [(0, "full"), (718, "full"), (718, "small")])
def test_a_long_run_or_sweep_says_how_long(capsys, monkeypatch, later_steps, scale):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    progress = Progress("run", 0, 4, later_steps, scale)
    for step, clock[0] in ((1, 900.0), (2, 910.0)):
        progress.reach(step, None)
    progress.close()
    said = capsys.readouterr().err
    assert ("about 2.0 hours" in said) == bool(later_steps)
    assert ("scale=small" in said) == (later_steps > 0 and scale == "full")
