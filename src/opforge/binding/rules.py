"""Shape functions and checks: the rules of a declaration that are written in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from attrs import frozen

from opforge.binding import functions
from opforge.data.arrays import Array
from opforge.data.shapes import UNKNOWN, Shape, UnknownRankError
from opforge.defs.layout import Layout
from opforge.defs.op_def import OpDef, Resolved
from opforge.errors import ValidationError
from opforge.support.location import Location
from opforge.support.messages import brief, plural
from opforge.support.scope import outside_graphs

_VALUE = "_value"
_UNDECIDED = object()


class RuleSource(NamedTuple):
    function: Callable[..., Any]
    is_check: bool
    location: Location

    def __str__(self) -> str:
        role = "check" if self.is_check else "shape function"
        return f"the {role} {functions.name_of(self.function)} at {self.location}"


@frozen(eq=False)
class Rule:
    source: RuleSource
    keywords: tuple[str, ...]
    takes_shapes: bool
    value_inputs: frozenset[str]
    """The inputs whose values it asks for, as `axis_value` asks for that of `axis`."""

    @staticmethod
    def of(op_def: OpDef, source: RuleSource) -> Rule:
        attrs, inputs = functions.attr_keywords(op_def), [arg.name for arg in op_def.inputs]
        values = {name + _VALUE: name for name in inputs if name + _VALUE not in attrs}
        takes_shapes = not functions.takes_only(source.function, [*attrs, *values])
        keywords = functions.keywords_taken(
            source.function, inputs if takes_shapes else (), attrs, values
        )
        wanted = frozenset(values[keyword] for keyword in keywords if keyword in values)
        return Rule(source, keywords, takes_shapes, wanted)

    @property
    def is_attr_check(self) -> bool:
        return self.source.is_check and not self.takes_shapes and not self.value_inputs

    def check_attrs(self, attrs: Mapping[str, Any]) -> None:
        self._judge(self._call((), functions.as_keywords(attrs, self.keywords), is_known=True))

    def apply(
        self, resolved: Resolved, shapes: Sequence[Shape], values: Mapping[int, Array | None]
    ) -> list[Shape]:
        """What the rule says of each output's shape. `values` is by position among the inputs."""
        try:
            return self._apply(resolved, shapes, values)
        except ValidationError:
            # `a[0] == b[0]` fails for None and 3, but the real size may well be 3.
            for guess in _guesses(shapes, resolved.attrs):
                with suppress(ValidationError):
                    self._apply(resolved, guess, values, may_defer=False)
                    return [UNKNOWN] * len(resolved.output_types)
            raise

    def _apply(
        self,
        resolved: Resolved,
        shapes: Sequence[Shape],
        values: Mapping[int, Array | None],
        may_defer: bool = True,
    ) -> list[Shape]:
        layout = resolved.inputs
        keywords = functions.as_keywords(resolved.attrs, self.keywords)
        grouped = layout.group([values.get(position) for position in range(len(shapes))])
        for arg, value in zip(layout.args, grouped, strict=True):
            if arg.name in self.value_inputs:
                keywords[arg.name + _VALUE] = value
        is_known = all(s.is_known for s in shapes) and all(v is not None for v in values.values())
        arguments = layout.group(shapes) if self.takes_shapes else ()
        result = self._call(arguments, keywords, is_known or not may_defer)
        if self.source.is_check or result is _UNDECIDED:
            self._judge(result)
            return [UNKNOWN] * len(resolved.output_types)
        try:
            return _read_shapes(result, resolved.outputs)
        except ValidationError as error:
            raise ValidationError(f"{self.source} returned {brief(result)}: {error}") from None

    def _call(self, shapes: Sequence[Any], keywords: dict[str, Any], is_known: bool) -> Any:
        try:
            return outside_graphs(self.source.function, *shapes, **keywords)
        except Exception as error:
            # A function that trips over None is asked again when the real shapes are there.
            tripped = type(error) in (TypeError, AttributeError, UnknownRankError)
            if tripped and not is_known:
                return _UNDECIDED
            if isinstance(error, ValueError | AssertionError) and str(error):
                raise ValidationError(str(error)) from error
            raise ValidationError(f"{self.source} raised {error!r}") from error

    def _judge(self, verdict: object) -> None:
        if isinstance(verdict, str):
            raise ValidationError(verdict)
        if verdict is not None and not verdict:
            raise ValidationError(f"{self.source} does not hold")


def _guesses(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Iterator[list[Shape]]:
    """A few ways in which what is unknown about the shapes might turn out."""
    if all(shape.is_known for shape in shapes):
        return
    seen = [*(size for shape in shapes for size in shape.dims or ()), *attrs.values(), 1, 2, 3, 4]
    sizes = list(dict.fromkeys(size for size in seen if type(size) is int and size >= 0))[:12]
    for rank in range(6 if UNKNOWN in shapes else 1):
        ranked = [shape.with_rank(rank) if shape.rank is None else shape for shape in shapes]
        for guess in sizes:
            yield [Shape(guess if size is None else size for size in shape) for shape in ranked]
    if UNKNOWN in shapes:
        for model in dict.fromkeys(shape for shape in shapes[:12] if shape.is_known):
            yield [model if shape.rank is None else shape for shape in shapes]


def _read_shapes(result: Any, outputs: Layout) -> list[Shape]:
    count = len(outputs.args)
    if result is None:
        return [UNKNOWN] * outputs.count
    if outputs.is_single and _is_sequence(result, 1) and isinstance(result[0], Shape):
        return list(result)
    parts = [result] if count == 1 else result
    if not _is_sequence(parts, count):
        raise ValidationError(f"the op has {plural(count, 'output')}, which need a shape each")
    shapes = []
    for arg, length, part in zip(outputs.args, outputs.lengths, parts, strict=True):
        if length is None:
            shapes.append(Shape(part))
        elif part is None or _is_sequence(part, length):
            shapes += map(Shape, part or [None] * length)
        else:
            raise ValidationError(f"output {arg.name} needs a list of {plural(length, 'shape')}")
    return shapes


def _is_sequence(value: object, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length
