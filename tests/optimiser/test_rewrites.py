"""A third party's rewrites."""

import subprocess
import sys

import numpy as np
import pytest

import opforge as of
from declaring import raises, unary
from opforge.optimiser import producer, readers, rewrite, rewrites
from planning import planned

Inc = unary(lambda x: x + 1, name="Inc")
Inc2 = unary(lambda x: x + 2, name="Inc2")


@pytest.fixture
def session(monkeypatch):
    with of.Graph() as graph:
        Inc(Inc(of.ops.identity(of.placeholder("int32", name="x")), name="a"), name="b")
    session = of.Session(graph)
    assert planned(session, "b") == ["Inc", "Inc"]
    monkeypatch.setattr(rewrites, "_table", rewrites.registered())
    return session


def fuse(node):
    first = producer(node.inputs[0], Inc)
    return Inc2(first.inputs[0]) if first else None


def test_a_rewrite_takes_effect_at_once_and_can_be_turned_off(session):
    rewrite(Inc)(fuse)
    assert (planned(session, "b"), session.run("b", {"x": 1})) == (["Inc2"], 3)
    assert planned(session, ["a", "b"]) == ["Inc", "Inc"]
    assert planned(of.Session(session.graph, without="custom"), "b") == ["Inc", "Inc"]


def test_a_rewrite_is_skipped_without_the_ops_that_it_needs(session):
    rewrite(Inc, needs=[Inc2])(fuse)
    assert planned(session, "b") == ["Inc", "Inc"]


def test_registering_again_replaces(session):
    count = len(rewrites.registered())
    rewrite(Inc)(fuse)
    rewrite(Inc)(fuse)
    assert len(rewrites.registered()) == count + 1


def test_a_rewrite_that_would_never_end_is_stopped(session):
    rewrite(Inc)(lambda node: Inc(*node.inputs))
    assert session.run("b", {"x": 1}) == 3


@pytest.mark.parametrize(
    "function",
    [
        lambda node: np.float32(1),
        lambda node: "text",
        lambda node: node.outputs,
        lambda node: node.inputs * 2,
    ],
)
def test_a_replacement_must_fit(session, function):
    rewrite(Inc)(function)
    with raises(of.RegistrationError, "Inc (node 'a')", "test_rewrites.py", "cannot replace"):
        session.run("b", {"x": 1})


def test_an_exception_says_which_rewrite_raised_it(session):
    rewrite(Inc)(lambda node: 1 / 0)
    with pytest.raises(ZeroDivisionError, match=r"rewrite <lambda> at .* on node 'a'"):
        session.run("b", {"x": 1})


def test_bad_arguments(session):
    with raises(of.RegistrationError, "one or more ops"):
        rewrite(fuse)
    with raises(of.RegistrationError, "no pass 'mine'"):
        rewrite(Inc, stage="mine")
    with raises(of.ValidationError, "not a value that a rewrite was given"):
        readers(session.graph.value("a"))


def test_nothing_is_imported_before_a_session_needs_it():
    program = """
import sys, opforge as of
def loaded():
    return [name in sys.modules for name in ("opforge.optimiser", "opforge_ops.rewrites")]
with of.Graph() as graph:
    x = of.constant(1.0)
    y = x + x
assert loaded() == [False, False]
of.Session(graph, optimise=False).run(y)
of.Session(graph).run(x)
assert loaded() == [True, False]
of.Session(graph).run(y)
assert loaded() == [True, True]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
