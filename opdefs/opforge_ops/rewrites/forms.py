"""Finds a formula that is spelled out in several nodes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import opforge as of
from opforge.optimiser import producer, readers
from opforge_ops.library import ops
from opforge_ops.rewrites.operands import ADD, number


class Form(NamedTuple):
    """A node of one of these ops. Those that commute match in either order."""

    ops: tuple[of.Op, ...]
    operands: tuple[Pattern, ...]


class Either(NamedTuple):
    choices: Sequence[Pattern]


class Number(NamedTuple):
    """Any constant number, which is found under this name."""

    name: str


Pattern: TypeAlias = Form | Either | Number | str | float
"""A string names any value, the same one wherever it stands. A float is that constant."""


class Match(NamedTuple):
    named: dict[str, Any]
    nodes: frozenset[of.Node]


def form(op: of.Op, *operands: Pattern) -> Form:
    return Form(ADD if op in ADD else (op,), operands)


def either(*choices: Pattern) -> Either:
    return Either(choices)


def find(node: of.Node, *forms: Form) -> Match | None:
    """The first way in which `node` ends one of the forms, with no part read from outside."""
    for wanted in forms:
        if node.op in wanted.ops:
            for match in _match_node(node, wanted, Match({}, frozenset())):
                uses = Counter(value for part in match.nodes for value in part.inputs)
                inner = (value for part in match.nodes - {node} for value in part.outputs)
                if all(readers(value) == uses[value] for value in inner):
                    return match
    return None


def _match_node(node: of.Node, wanted: Form, match: Match) -> Iterator[Match]:
    match = Match(match.named, match.nodes | {node})
    yield from _match_inputs(node, wanted.operands, 0, match)
    if node.op in (*ADD, ops.mul, ops.squared_difference):
        yield from _match_inputs(node, wanted.operands[::-1], 0, match)


def _match_inputs(
    node: of.Node, patterns: Sequence[Pattern], position: int, match: Match
) -> Iterator[Match]:
    if position == len(patterns):
        yield match
        return
    for further in _match_input(node, position, patterns[position], match):
        yield from _match_inputs(node, patterns, position + 1, further)


def _match_input(node: of.Node, position: int, pattern: Pattern, match: Match) -> Iterator[Match]:
    value = node.inputs[position]
    if isinstance(pattern, Form):
        if source := producer(value, *pattern.ops, shared=True):
            yield from _match_node(source, pattern, match)
    elif isinstance(pattern, Either):
        for choice in pattern.choices:
            yield from _match_input(node, position, choice, match)
    elif isinstance(pattern, str):
        if match.named.get(pattern, value) is value:
            yield Match(match.named | {pattern: value}, match.nodes)
    elif (found := number(node, position)) is not None:
        if isinstance(pattern, Number):
            if match.named.get(pattern.name, found) == found:
                yield Match(match.named | {pattern.name: found}, match.nodes)
        elif math.isclose(found, pattern, rel_tol=float(value.dtype.limits.eps)):
            yield match
