"""gcloud's TPU commands. A slice is a folder that holds a home folder for each of two workers.

Like the real one, it rejects unknown flags, and repeats an ssh command whose connection dropped.
Files in $MOCK_ROOT/faults make it misbehave.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(os.environ["MOCK_ROOT"])
WORKERS = 2
INHERITED = (
    *("PATH", "MOCK_ROOT", "JAX_PLATFORMS"),
    *("JAX_DISABLE_MOST_OPTIMIZATIONS", "RDBENCH_CACHE_DIR"),
)
EVERYWHERE = {"zone", "project", "quiet"}
CREATE = {"accelerator-type", "spot", "description", "data-disk", "service-account"}
FLAGS = {
    ("tpu-vm", "create"): CREATE | {"version"},
    ("tpu-vm", "describe"): {"format"},
    ("tpu-vm", "delete"): set(),
    ("tpu-vm", "scp"): {"worker", "recurse", "internal-ip"},
    ("tpu-vm", "ssh"): {"worker", "command", "ssh-flag", "internal-ip"},
    ("queued-resources", "create"): CREATE | {"runtime-version", "node-id"},
    ("queued-resources", "describe"): {"format"},
    ("queued-resources", "delete"): {"force"},
}


def fail(message):
    sys.exit(f"ERROR: (gcloud) {message}")


def fault(name):
    """True once for each time that a test has made the file."""
    try:
        (ROOT / "faults" / name).unlink()
    except FileNotFoundError:
        return False
    return True


def existing(group, name):
    folder = ROOT / group / name
    if not folder.is_dir():
        fail(f"NOT_FOUND: Resource '{name}' was not found")
    return folder


def new(group, name):
    folder = ROOT / group / name
    if folder.exists():
        fail(f"ALREADY_EXISTS: Resource '{name}' already exists")
    folder.mkdir(parents=True)
    return folder


def create_node(name):
    folder = new("tpu-vm", name)
    for worker in range(WORKERS):
        (folder / str(worker)).mkdir()
    (folder / "state").write_text("READY")


def homes(name, flags):
    folder = existing("tpu-vm", name)
    if (folder / "state").read_text() != "READY":
        fail("The TPU is not READY")
    choice = flags.get("worker", "0")
    return [folder / str(worker) for worker in range(WORKERS) if choice in ("all", str(worker))]


def ssh(name, flags):
    sessions = [
        subprocess.Popen(
            ["bash", "-c", flags["command"]],
            cwd=home,
            env={
                **{key: os.environ[key] for key in INHERITED if key in os.environ},
                "HOME": str(home),
                "RDBENCH_COORDINATOR_ADDRESS": "127.0.0.1:8476",
                "RDBENCH_NUM_PROCESSES": str(WORKERS),
                "RDBENCH_PROCESS_ID": home.name,
            },
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        for home in homes(name, flags)
    ]
    statuses = [session.wait() for session in sessions]
    # Whatever has stayed in the session goes down with the connection.
    for session in sessions:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(session.pid, signal.SIGKILL)
    if "start.sh" in flags["command"] and fault("dropped-start"):
        ssh(name, flags)
    sys.exit(max(statuses))


def node_command(verb, operands, flags):
    name = operands[-1].removesuffix(":")
    if verb == "create":
        if fault("no-capacity"):
            fail("RESOURCE_EXHAUSTED: There is no more capacity in the zone")
        create_node(name)
    elif verb == "describe":
        assert flags["format"] == "value(state)"
        print((existing("tpu-vm", name) / "state").read_text())
    elif verb == "delete":
        shutil.rmtree(existing("tpu-vm", name))
    elif verb == "scp":
        assert "recurse" in flags
        for home in homes(name, flags):
            shutil.copytree(operands[0], home / Path(operands[0]).name, dirs_exist_ok=True)
    else:
        ssh(name, flags)


def queue_command(verb, name, flags):
    if verb == "create":
        folder = new("queued-resources", name)
        (folder / "nodes").write_text(flags["node-id"])
        (folder / "state").write_text("WAITING_FOR_RESOURCES")
        return
    folder = existing("queued-resources", name)
    nodes, state = (folder / "nodes").read_text(), (folder / "state").read_text()
    if verb == "delete":
        if state == "ACTIVE" and "force" not in flags:
            fail("FAILED_PRECONDITION: The queued resource is ACTIVE")
        for node in nodes.split(";"):
            shutil.rmtree(ROOT / "tpu-vm" / node, ignore_errors=True)
        shutil.rmtree(folder)
    elif flags["format"] == "value(tpu.nodeSpec[].nodeId)":
        print(nodes)
    else:
        assert flags["format"] == "value(state.state)"
        print(state)
        # The request moves on by one state for each look.
        if state == "WAITING_FOR_RESOURCES":
            (folder / "state").write_text("FAILED" if fault("refused") else "PROVISIONING")
        elif state == "PROVISIONING":
            create_node(nodes)
            (folder / "state").write_text("ACTIVE")


def main(argv):
    with (ROOT / "calls").open("a") as calls:
        calls.write(json.dumps(["gcloud", *argv]) + "\n")
    compute, tpus, group, verb, *operands = [word for word in argv if not word.startswith("--")]
    flags = dict(word[2:].partition("=")[::2] for word in argv if word.startswith("--"))
    assert (compute, tpus) == ("compute", "tpus")
    assert {"zone", "quiet"} <= set(flags) <= FLAGS[group, verb] | EVERYWHERE, flags
    if verb == "describe" and fault("offline"):
        fail("UNAVAILABLE: The service cannot be reached")
    if group == "tpu-vm":
        node_command(verb, operands, flags)
    else:
        queue_command(verb, *operands, flags)


if __name__ == "__main__":
    main(sys.argv[1:])
