"""Runs a command where the only network is the loopback, and the host name is localhost.

Gloo, which joins CPU processes, talks over the address of the host name. In here that address is
127.0.0.1, and nothing can reach another machine.
"""

import shutil
import subprocess
import sys

import pytest

# The ioctl is SIOCSIFFLAGS with IFF_UP: `ip link set lo up`, without needing iproute2.
_ENTER = """
import fcntl, os, socket, struct, sys
socket.sethostname("localhost")
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
os.execvp(sys.argv[1], sys.argv[1:])
"""


def isolated(argv):
    unshare = [shutil.which("unshare") or "unshare", "--map-root-user", "--net", "--uts"]
    return [*unshare, sys.executable, "-c", _ENTER, *map(str, argv)]


def _available():
    if not shutil.which("unshare"):
        return False
    return subprocess.run(isolated(["true"]), capture_output=True).returncode == 0


needs_loopback = pytest.mark.skipif(
    not _available(), reason="needs Linux's unshare with network namespaces"
)
