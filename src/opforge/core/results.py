"""From Python arguments to a Call, and from its outputs to a Python result."""

from __future__ import annotations

import functools
import warnings
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from opforge.binding.signature import inferred_attrs, positional_attrs, signature_of
from opforge.core import handlers as frontends
from opforge.core.call import Call, Outcome
from opforge.defs.naming import field_name
from opforge.errors import OpForgeError, ValidationError
from opforge.support.location import user_frame
from opforge.support.messages import brief, listing, plural, shorten, suggest
from opforge.support.scope import active_scope

if TYPE_CHECKING:
    from opforge.core.op import Op

MISSING: Any = object()


class Caller:
    """Makes the calls of one op. Its arguments come in the order of the op's signature."""

    def __init__(self, op: Op, label: str, run: Callable[[Call], Outcome] | None = None) -> None:
        self.op, self.label, self._run = op, label, run or frontends.run
        op_def = self._op_def = op.op_def
        self._is_list = tuple(map(op_def.is_list, op_def.inputs))
        self._no_lists = None if any(self._is_list) else (None,) * len(op_def.inputs)
        # None also means "not given" for an attr that is inferred.
        self._attrs = [(attr.name, MISSING) for attr in positional_attrs(op_def)]
        self._attrs += [(attr.name, None) for attr in inferred_attrs(op_def)]

    def __call__(self, inputs: Sequence[Any], attrs: Sequence[Any], name: str | None) -> Any:
        try:
            call = self.make_call(inputs, attrs, name)
            if self._op_def.deprecation:
                self._warn(self._op_def.deprecation.explanation)
            return package(self._run(call))
        except OpForgeError as error:
            if error.op not in (None, self.op.name):
                raise  # forward mode runs a gradient rule, and so other ops, within the call
            scope = active_scope.get()
            node = (scope.prefix if scope else "") + name if isinstance(name, str) else None
            raise error.blame(self.op.name, node and shorten(node, 200))  # noqa: B904

    def make_call(self, inputs: Sequence[Any], attrs: Sequence[Any], name: str | None) -> Call:
        for value in inputs:
            if value is MISSING:
                pairs = zip(self._op_def.inputs, inputs, strict=True)
                missing = listing(f"'{arg}'" for arg, value in pairs if value is MISSING)
                raise ValidationError(f"no value was given for input {missing}")
        given = {}
        for position, (attr_name, absent) in enumerate(self._attrs):
            if attrs[position] is not absent:
                given[attr_name] = attrs[position]
        if self._no_lists is not None:
            return Call(self.op, inputs, self._no_lists, given, name, self.label)
        return Call(self.op, *self._spread(inputs), given, name, self.label)

    def refuse(self, extra: Sequence[Any], unknown: Mapping[str, Any]) -> None:
        """Explain arguments that the signature has no place for."""
        signature = signature_of(self._op_def)
        if extra:
            problem = f"got {plural(len(extra), 'positional argument')} too many"
        else:
            keyword = next(iter(unknown))
            problem = f"there is no attr or input {brief(keyword)}"
            problem += suggest(keyword, signature.parameters)
        usage = shorten(f"{self.op.name}{signature}", 500)
        raise ValidationError(f"{problem}\n    {usage}").blame(self.op.name)

    def _spread(self, inputs: Sequence[Any]) -> tuple[list[Any], tuple[int | None, ...]]:
        flat: list[Any] = []
        lengths: list[int | None] = []
        for arg, is_list, value in zip(self._op_def.inputs, self._is_list, inputs, strict=True):
            if is_list and not isinstance(value, list | tuple):
                raise ValidationError(
                    f"input '{arg}' takes a list of tensors, but got {type(value).__name__}"
                )
            flat += value if is_list else [value]
            lengths.append(len(value) if is_list else None)
        return flat, tuple(lengths)

    def _warn(self, explanation: str) -> None:
        message = f"op {self.op.name} is deprecated. {explanation}".strip()
        warnings.warn(message, DeprecationWarning, stacklevel=user_frame()[1])


def package(outcome: Outcome) -> Any:
    """One output is a value and several are a named tuple. With none, a graph gives the node."""
    layout = outcome.binding.outputs
    if layout.lengths == (None,):
        return outcome.outputs[0]
    grouped = layout.group(outcome.outputs)
    if len(grouped) < 2:
        return grouped[0] if grouped else outcome.node
    fields = tuple(field_name(arg.name) for arg in layout.args)
    return _named_outputs(outcome.binding.op_def.name, fields, grouped)


def _named_outputs(op_name: str, fields: tuple[str, ...], values: Sequence[Any]) -> Any:
    return _outputs_class(op_name, fields)(*values)


@functools.lru_cache(maxsize=4096)
def _outputs_class(op_name: str, fields: tuple[str, ...]) -> Any:
    def reduce(outputs: tuple[Any, ...]) -> Any:  # the class has no name that pickle could import
        return _named_outputs, (op_name, fields, tuple(outputs))

    name = op_name.rpartition(">")[2] + "Outputs"
    return type(name, (namedtuple(name, fields),), {"__slots__": (), "__reduce__": reduce})
