"""A program written against the release keeps working. Names may be added, but none may change."""

import json

import pytest

from tests.release import surface
from tests.release.commands import SURFACE

RELEASED = json.loads(SURFACE.read_text())


def broken_parameters(released, current):
    """The calls that fitted `released` and no longer mean the same, in words."""
    before, now = ([entry.split(" ", 2) for entry in each] for each in (released, current))
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    faults = []
    for place, (name, kind, default) in enumerate(before):
        if name not in by_name:
            faults.append(f"{name} is gone")
            continue
        new_place, new_kind, new_default = by_name.pop(name)
        if kind != "KEYWORD_ONLY" and "VAR_" not in kind and (place, kind) != (new_place, new_kind):
            faults.append(f"{name} has moved")
        if default not in ("required", new_default):
            faults.append(f"{name} has another default")
    needed = [n for n, (_, kind, d) in by_name.items() if d == "required" and "VAR_" not in kind]
    return faults + [f"{name} is new and required" for name in needed]


def test_the_comparison_of_parameters_finds_each_kind_of_break():
    x, y = "x POSITIONAL_OR_KEYWORD required", "y POSITIONAL_OR_KEYWORD 1"
    assert broken_parameters([x, y], [x, y, "z KEYWORD_ONLY 0"]) == []
    assert broken_parameters([x, y], [x]) == ["y is gone"]
    assert broken_parameters([x, y], [x, "y KEYWORD_ONLY 1"]) == ["y has moved"]
    assert broken_parameters([x, y], [x, y[:-1] + "2"]) == ["y has another default"]
    assert broken_parameters([x], [x, "z KEYWORD_ONLY required"]) == ["z is new and required"]


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_public_name_takes_what_it_took(name):
    value, released = surface.find(name), RELEASED["names"][name]
    current = surface.describe(value) if released else {}
    assert current.get("value") == released.get("value")
    assert broken_parameters(released.get("parameters", []), current.get("parameters", [])) == []
    if name.startswith("metrics:"):  # Programs unpack these results.
        assert current.get("fields") == released.get("fields")


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command):
    assert set(RELEASED["flags"][command]) <= set(surface.flags(command))


@pytest.mark.parametrize("scale", ["full", "small"])
@pytest.mark.parametrize("config", RELEASED["fields"])
def test_a_config_keeps_its_fields_and_their_types(config, scale):
    released = RELEASED["fields_of_every_config"] | RELEASED["fields"][config]
    current = surface.fields(f"{config}:scale={scale}")
    assert {name: current.get(name) for name in released} == released
