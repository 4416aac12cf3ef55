"""Makes writes fail as on a full disk, in every library and thread of this process."""

import contextlib
import resource
from unittest import mock


@contextlib.contextmanager
def files_limited_to(size):
    """Python ignores the signal that comes with it, so a write past `size` just fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # A module that is first imported here would leave its bytecode cut short for later tests.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
