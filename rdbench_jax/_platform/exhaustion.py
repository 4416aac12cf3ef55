"""What to say when a device runs out of memory."""

import jax

_IN_A_RUN = (
    "In training, --config.train.rematerialize or more devices save memory and keep the results. "
    "--config.train.dtype=bfloat16 or a lower train.batch_size save memory too, but change them. "
    "In evaluation, lower train.eval_batch_size."
)
_ELSEWHERE = "Free it of other programs, or set JAX_PLATFORMS=cpu to use the machine's own memory."


def explain_exhaustion(error: BaseException, trains: bool) -> str:
    """The cause and the remedies, or nothing if `error` is about something else."""
    cause = str(error).partition("\n")[0]
    # A program that has run before reports it as a ValueError.
    is_from_xla = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    if not (is_from_xla and cause.startswith("RESOURCE_EXHAUSTED")):
        return ""
    return f"A device ran out of memory ({cause[:100]}). {_IN_A_RUN if trains else _ELSEWHERE}"
