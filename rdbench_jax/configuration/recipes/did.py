"""Which method a config of DiD trains unless one is named."""

from rdbench_jax.configuration import parse_options


def did_method(options: str) -> str:
    """The paper's `lff+did` in the full recipe, and `poe+did` at the scales `small` and `frozen`.

    Where the class survives its destruction, `lff+did` can end far below ERM. `poe+did` chooses its
    strength on validation data, and falls back on ERM.

    Args:
        options: the argument of `get_config`.

    Returns:
        The name to give `base_config`.
    """
    return "lff+did" if parse_options(options).get("scale", "full") == "full" else "poe+did"
