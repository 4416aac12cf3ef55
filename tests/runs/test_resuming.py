"""A refused folder's message gives the arguments that resume it."""

import shlex
from pathlib import Path

import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.errors import UserError
from rdbench_jax.main import main
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.growth import check_growth
from rdbench_jax.runs.provenance import Digests
from tests.tiny_runs import TINY, tiny_flags

OTHER_RECIPE = {"optimizer.learning_rate": 0.5, "jtt.upweight": 3, "monitor.layers": ""}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(path, spec, fields=OTHER_RECIPE):
    with Folder(path).claim(load_config(spec, fields), Digests()):
        pass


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


@pytest.mark.parametrize("spec", ["celeba_bfr", "celeba_stress", "waterbirds_did:method=xrm"])
def test_the_flags_for_a_folder_of_another_recipe_are_accepted(spec, capsys):
    store("my run", spec)
    flags = offered(Folder("my run").check, load_config(spec))
    assert_passes_the_folder([f"--config={spec}", *flags, "--workdir=my run"], capsys)

    request = ConfigRequest.parse(f"{spec.partition(':')[0]}:scale=small,method=rwg", {"seed": 3})
    assert_passes_the_folder(offered(check_growth, Folder("my run"), request), capsys)


def test_the_command_has_no_more_flags_than_it_needs_and_keeps_the_datas_place():
    store("old", "celeba_did:method=jtt")
    request = ConfigRequest.parse("celeba_did", {"data.dir": "my data; $HOME"})
    assert offered(check_growth, Folder("old"), request) == [
        "--config=celeba_did:method=jtt",
        "--config.data.dir=my data; $HOME",
        "--config.jtt.upweight=3",
        "--config.monitor.layers=()",
        "--config.optimizer.learning_rate=0.5",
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
    store("sweep", spec, fields)
    # Other lists alone would make the sweep grow.
    request = ConfigRequest.parse(spec.partition(":")[0], {"optimizer.learning_rate": 0.5})
    assert_passes_the_folder(offered(check_growth, Folder("sweep"), request), capsys)


def test_without_its_config_file_the_refusal_says_what_is_known():
    store("old", "celeba_bfr")
    with pytest.raises(UserError, match=r"method=group_dro\+bfr,bias=natural,model=resnet18,"):
        Folder("old").check(load_config("celeba_bfr:method=erm"))
    with pytest.raises(UserError, match="needs a config of the data set celeba"):
        check_growth(Folder("old"), ConfigRequest.parse("cmnist_did", {}))


@pytest.mark.slow
def test_the_offered_command_finishes_the_run(capsys):
    assert main([*tiny_flags("method=erm", optimizer__learning_rate=1e-5), "--workdir=run"]) == 0
    Path("run/results.json").unlink()
    assert main(offered(check_growth, Folder("run"), ConfigRequest.parse("digits_did", TINY))) == 0
    assert "Resuming from step 40" in capsys.readouterr().err
