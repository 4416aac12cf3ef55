import pytest

from tests.launch.machine import read_lines

TYPE = "--accelerator-type=v4-16"


@pytest.mark.parametrize(
    ("accelerator", "image"),
    [
        ("v4-16", "tpu-ubuntu2204-base"),
        ("v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("v5p-16", "v2-alpha-tpuv5"),
        ("v6e-16", "v2-alpha-tpuv6e"),
    ],
)
def test_create_picks_the_image(machine, accelerator, image):
    machine.tpu("create", f"--accelerator-type={accelerator}", "--spot", "--project=mine")
    assert machine.calls("tpu-vm", "create", f"--version={image}", "--spot")
    assert machine.calls("--project=mine") == machine.calls()


def test_create_waits_for_a_queued_resource_and_keeps_it(machine):
    arguments = [TYPE, "--queued", "--spot", "--runtime-version=custom", "--poll=0"]
    assert "WAITING_FOR_RESOURCES" in machine.tpu("create", *arguments).stderr
    assert machine.resources() == {"queued-resources/pod", "tpu-vm/pod"}
    assert "exists already" in machine.tpu("create", *arguments).stderr
    [call] = machine.calls("create")
    assert {"queued-resources", "--spot", "--runtime-version=custom"} <= set(call)


def test_create_reports_a_refused_request(machine):
    machine.fault("refused")
    assert "FAILED" in machine.tpu("create", TYPE, "--queued", "--poll=0", status=1).stderr


def test_an_outage_is_not_taken_for_a_missing_slice(machine):
    machine.fault("offline")
    assert "UNAVAILABLE" in machine.tpu("create", TYPE, status=1).stderr
    assert machine.calls("create") == []


@pytest.mark.parametrize("kind", [[], ["--queued"]])
def test_delete_touches_only_the_named_slice(machine, kind):
    machine.tpu("create", TYPE, "--poll=0", *kind, name="pod-2")
    others = machine.resources()
    machine.tpu("create", TYPE, "--poll=0", *kind)
    machine.tpu("delete")
    assert machine.resources() == others
    assert "no slice pod in" in machine.tpu("delete", status=1).stderr
    assert machine.resources() == others


def test_delete_spares_a_request_that_holds_other_nodes(machine):
    machine.tpu("create", TYPE, "--queued", "--poll=0")
    (machine.root / "queued-resources/pod/nodes").write_text("pod;other")
    assert "other nodes" in machine.tpu("delete", status=1).stderr
    assert machine.calls("delete") == []


def test_install_sends_the_tracked_files_as_they_are_now(machine):
    checkout = machine.checkout
    for name in ("-odd name's.py", "deleted.py"):
        (checkout / name).touch()
    machine.git("add", ".")
    (checkout / "deleted.py").unlink()
    machine.edit_main()
    for name in ("data", "runs"):
        (checkout / name).mkdir()
        (checkout / name / "large").touch()

    machine.tpu("create", TYPE)
    result = machine.tpu("install", "--setup=echo \"it's  $RDBENCH_PROCESS_ID\" > 'set up'")
    assert "Left out until you git add them: data/" in result.stderr
    for worker, home in enumerate(machine.homes()):
        source = home / "rdbench-launch/source"
        sent = {path.name for path in source.iterdir()}
        assert sent == {"-odd name's.py", ".gitignore", "launch", "rdbench_jax", "setup.py"}
        assert '"edited"' in (source / "rdbench_jax/main.py").read_text()
        _, environment, packages = read_lines(home / "installs")
        assert "3.11" in environment
        assert "jax[tpu]" in packages
        assert (home / "set up").read_text() == f"it's  {worker}\n"
    assert list(machine.root.glob("tmp/*")) == []


def test_a_second_install_drops_removed_files(pod):
    (pod.checkout / ".gitignore").unlink()
    pod.tpu("install", "--internal-ip")
    assert not any((home / "rdbench-launch/source/.gitignore").exists() for home in pod.homes())
    assert pod.calls("scp", "--internal-ip")
    assert pod.calls("ssh", "--internal-ip")


def test_a_failed_setup_leaves_the_worker_uninstalled(pod):
    pod.tpu("install", "--setup=[[ $RDBENCH_PROCESS_ID == 0 ]]; true", status=1)
    report = pod.tpu("status").stdout
    assert report.count("idle") == report.count("not-installed") == 1
