"""A program that was written against a release keeps working."""

import pytest

import released


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        (["x", "y=1", ":z=2"], ["x", "y=1", "z=2", ":w=3"], []),
        (["x/"], ["renamed/"], []),
        (["x"], ["renamed"], ["x is gone, or has moved"]),
        (["x"], [":x"], ["x is gone, or has moved"]),
        (["x", "y"], ["y", "x"], ["x is gone, or has moved", "y is gone, or has moved"]),
        ([":x=1"], [":x=2"], ["x has another default"]),
        (["x"], ["x", "y"], ["y is required"]),
        (["*args", "**options"], ["*args"], ["** is gone"]),
    ],
)
def test_what_counts_as_a_break(old, new, found):
    assert released.breaks(old, new) == found


@pytest.mark.parametrize("module", ["", ".bridges", ".optimiser", ".testing"])
def test_names_and_parameters_are_still_accepted(module):
    assert released.broken("opforge" + module, released.names_in("opforge" + module)) == {}


def test_the_standard_ops_take_the_same_arguments():
    assert released.broken("standard ops", released.standard_ops()) == {}


def test_commands_and_flags_are_still_accepted():
    now = released.commands()
    for name, old in released.offered("commands").items():
        arguments = [word for word in old if not word.startswith("-")]
        assert now[name][: len(arguments)] == arguments
        assert set(old) <= set(now[name])
