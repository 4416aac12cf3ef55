"""Makes writes fail as on a full disk, in every library and thread of this process."""

import contextlib
import resource


@contextlib.contextmanager
def files_limited_to(size):
    """Python ignores the signal that comes with it, so a write past `size` just fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
