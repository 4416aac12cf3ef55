"""A refused folder's message gives the arguments that resume it."""

import json
import logging
import shlex
from pathlib import Path

import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.errors import UserError
from rdbench_jax.main import main
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.provenance import Digests
from rdbench_jax.runs.workdir import check_workdir
from tests.tiny_runs import TINY, tiny_config, tiny_flags

# The configs that version 0.1.0 built for these commands.
OLD = json.loads(Path(__file__).with_name("first_release_recipes.json").read_text())
NEW_DEFAULT = "runs/celeba_bfr-00000000"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(path, record):
    Path(path).mkdir(parents=True)
    Path(path, "config.json").write_text(json.dumps(record))


def offered(check, *arguments):
    """The words of the refusal's command, or of its flags, as a shell would split them."""
    with pytest.raises(UserError) as refusal:
        check(*arguments)
    (line,) = [line for line in str(refusal.value).splitlines() if "--config" in line]
    return shlex.split(line.removeprefix("  python -m rdbench_jax.main"))


def assert_passes_the_folder(arguments, capsys):
    """Without data, the command gets as far as looking for it."""
    assert main(arguments) == 1
    message = capsys.readouterr().err
    assert "RDBENCH_DATA_DIR" in message
    assert "another config" not in message


@pytest.mark.parametrize("spec", OLD)
def test_the_flags_for_a_folder_of_an_old_recipe_are_accepted(spec, capsys):
    store("my run", OLD[spec])
    config = load_config(spec, Folder("my run").inherited(load_config(spec)))
    flags = offered(Folder("my run").check, config)
    assert_passes_the_folder([f"--config={spec}", *flags, "--workdir=my run"], capsys)

    request = ConfigRequest.parse(f"{spec.partition(':')[0]}:scale=small,method=rwg", {"seed": 3})
    assert_passes_the_folder(offered(check_workdir, request, "my run", False), capsys)


def test_the_command_has_no_more_flags_than_it_needs_and_keeps_the_datas_place():
    store("old", OLD["celeba_did:method=jtt"])
    request = ConfigRequest.parse("celeba_did", {"data.dir": "my data; $HOME"})
    assert offered(check_workdir, request, "old", False) == [
        "--config=celeba_did:method=jtt",
        "--config.backbone.weights=timm/resnet18.a1_in1k",
        "--config.data.dir=my data; $HOME",
        "--config.jtt.steps=0",
        "--config.jtt.upweight=20",
        "--config.optimizer.learning_rate=0.0001",
        "--config.optimizer.weight_decay=0.0001",
        "--workdir=old",
    ]


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ("celeba_stress:method=group_dro+bfr", {"seed": 4}),
        ("celeba_stress", {"sweep.method": "erm,lff", "sweep.seed": "", "monitor.layers": ""}),
        ("bfr_ablation", {"sweep.settings": "default; lff.q=0.1,0.2 bfr.weight=2"}),
        ("rdbench:scale=small", {"sweep.benchmark": "cmnist_did:bias=hmlp,model=cnn,cifar10c_did"}),
    ],
)
def test_a_sweeps_lists_and_narrowed_axes_come_back(spec, fields, capsys):
    with Folder("sweep").claim(load_config(spec, fields), Digests()):
        pass
    # Other lists alone would make the sweep grow.
    request = ConfigRequest.parse(spec.partition(":")[0], {"lff.decay": 0.5})
    assert_passes_the_folder(offered(check_workdir, request, "sweep", False), capsys)


def test_without_its_config_file_the_refusal_says_what_is_known():
    store("old", OLD["celeba_bfr"])
    with pytest.raises(UserError, match=r"method=group_dro\+bfr,bias=natural,model=resnet18,"):
        Folder("old").check(load_config("celeba_bfr:method=erm"))
    with pytest.raises(UserError, match="needs a config of the data set celeba"):
        check_workdir(ConfigRequest.parse("cmnist_did", {}), "old", False)


@pytest.mark.slow
def test_the_offered_command_finishes_the_run(capsys):
    assert main([*tiny_flags("method=erm", optimizer__learning_rate=1e-5), "--workdir=run"]) == 0
    Path("run/results.json").unlink()
    assert main(offered(check_workdir, ConfigRequest.parse("quickstart", TINY), "run", False)) == 0
    assert "Resuming from step 40" in capsys.readouterr().err


def test_a_command_without_a_workdir_is_told_of_its_run_under_the_old_recipe(capsys, caplog):
    store("runs/celeba_bfr-0123abcd", OLD["celeba_bfr"])
    store("runs/celeba_bfr-0000ffff", {})
    request = ConfigRequest.parse("celeba_bfr", {})
    arguments = offered(check_workdir, request, NEW_DEFAULT, True)
    assert arguments[-1] == "--workdir=runs/celeba_bfr-0123abcd"
    assert_passes_the_folder(arguments, capsys)

    Path("runs/celeba_bfr-0123abcd/results.json").write_text('{"format_version": 1}')
    with caplog.at_level(logging.WARNING):
        check_workdir(request, NEW_DEFAULT, True)
    assert shlex.join(arguments) in caplog.text


def test_only_the_same_commands_old_run_stands_in_the_way():
    store("runs/celeba_bfr-0123abcd", OLD["celeba_bfr"])
    for fields in ({"seed": 1}, {"method": "erm"}, {"backbone.weights": "timm/resnet18.tv_in1k"}):
        check_workdir(ConfigRequest.parse("celeba_bfr", fields), NEW_DEFAULT, True)
    request = ConfigRequest.parse("celeba_bfr", {})
    check_workdir(request, NEW_DEFAULT, False)
    with pytest.raises(UserError, match=f"To start the new recipe, add --workdir={NEW_DEFAULT}"):
        check_workdir(request, NEW_DEFAULT, True)
    with Folder(NEW_DEFAULT).claim(request.build(), Digests()):
        check_workdir(request, NEW_DEFAULT, True)


def test_an_old_run_keeps_its_methods_as_they_were():
    store("old", OLD["waterbirds_did:method=xrm"])
    inherited = Folder("old").inherited(tiny_config())
    for name in ("xrm.zero_heads", "xrm.linear", "bel.own_batches", "disent.decay_every"):
        assert not inherited[name]
    assert inherited["xrm.max_weight_decay"] > Folder("old").config().optimizer.weight_decay == 1
