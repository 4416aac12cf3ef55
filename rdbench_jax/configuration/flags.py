"""The `--config.FIELD=VALUE` flags, as ml_collections reads them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags
from ml_collections import config_flags

from rdbench_jax.configuration.values import check_name, parse, show, unflatten
from rdbench_jax.errors import UserError

_FIELD_FLAG = re.compile(r"--(?:no)?config\.([^=]*)")


def named_fields(argv: Sequence[str]) -> list[str]:
    return [found[1] for found in map(_FIELD_FLAG.match, argv) if found]


def parse_overrides(
    argv: Sequence[str], fields: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The values that `argv` gives to any of `fields`, and the arguments that are left over."""
    for name in named_fields(argv):
        check_name(name, fields)
    # Lists stay text, since ml_collections takes them only as Python tuples, not as `0,1,2`.
    template = {k: v if isinstance(v, int | float) else show(v) for k, v in fields.items()}
    arguments, values = ["", *_join_booleans(argv, fields)], flags.FlagValues()
    holder = config_flags.DEFINE_config_dict(
        "config", unflatten(template), flag_values=values, sys_argv=arguments
    )
    try:
        others = values(arguments, known_only=True)[1:]
    except (flags.Error, ValueError) as error:
        if given := re.match(r"flag --config\.([^=]*)=(.*?): ", str(error)):
            parse(given[1], given[2], fields[given[1]])  # says what the field takes
        raise UserError(f"{error}.") from error
    return dict(config_flags.get_override_values(values[holder.name])), others


def _join_booleans(argv: Sequence[str], fields: Mapping[str, Any]) -> list[str]:
    """absl would read `--config.FLAG false` as true, followed by a stray word."""
    joined = [""]
    for argument in argv:
        is_open = isinstance(fields.get(joined[-1].removeprefix("--config.")), bool)
        if is_open and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined[1:]
