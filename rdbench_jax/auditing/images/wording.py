"""Messages of the readers that runs use too, put in terms of this command's flags."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from rdbench_jax.errors import UserError


@contextlib.contextmanager
def with_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Wherever an error names one of these config fields, it names the flag in its place."""
    try:
        yield
    except UserError as error:
        message = str(error)
        for field, flag in flags.items():
            message = re.sub(rf"(--config\.)?\b{re.escape(field)}\b", flag, message)
        raise type(error)(message) from error
