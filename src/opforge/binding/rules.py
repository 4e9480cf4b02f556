"""Shape functions and checks: the rules of a declaration that are written in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from attrs import frozen

from opforge.binding import functions
from opforge.data import symbols
from opforge.data.arrays import Array
from opforge.data.shapes import UNKNOWN, Shape, UnknownRankError
from opforge.data.stand_ins import Run, StandIn, Untouchable, explore
from opforge.defs.layout import ABSENT, Layout
from opforge.defs.op_def import OpDef, Resolved
from opforge.errors import ValidationError
from opforge.support.location import Location
from opforge.support.messages import brief, plural
from opforge.support.scope import outside_graphs

_VALUE = "_value"


class _Crash(ValidationError):
    """A rule raised something other than a refusal."""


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
    output_count: int

    @staticmethod
    def of(op_def: OpDef, source: RuleSource) -> Rule:
        attrs, inputs = functions.attr_keywords(op_def), [arg.name for arg in op_def.inputs]
        values = {name + _VALUE: name for name in inputs if name + _VALUE not in attrs}
        takes_shapes = not functions.takes_only(source.function, [*attrs, *values])
        keywords = functions.keywords_taken(
            source.function, inputs if takes_shapes else (), attrs, values
        )
        wanted = frozenset(values[keyword] for keyword in keywords if keyword in values)
        return Rule(source, keywords, takes_shapes, wanted, len(op_def.outputs))

    @property
    def is_attr_check(self) -> bool:
        return self.source.is_check and not self.takes_shapes and not self.value_inputs

    def check_attrs(self, attrs: Mapping[str, Any]) -> None:
        self._judge(self._call((), functions.as_keywords(attrs, self.keywords)))

    def apply(
        self, resolved: Resolved, shapes: Sequence[Shape], values: Mapping[int, Array | None]
    ) -> list[Shape]:
        """What the rule says of each output's shape. `values` is by position among the inputs.

        The function gets None for what is unknown. Where that makes it fail, or loses the name of
        a size, it is run on stand-ins too.
        """
        try:
            found = self._run(resolved, [Shape(shape.dims) for shape in shapes], values)
        except ValidationError as error:
            is_known = all(map(_has_sizes, shapes)) and all(x is not None for x in values.values())
            if is_known or _is_misspelling(error):
                raise
            return self._despite(error, resolved, shapes, values)
        if any(shape.has_names for shape in shapes) and not self.source.is_check:
            return self._with_names(found, resolved, shapes, values)
        return found

    def _despite(self, error: ValidationError, resolved: Resolved, *inputs: Any) -> list[Shape]:
        """Raise if the call is wrong however its unknown sizes turn out."""
        outcomes = self._outcomes(resolved, *inputs)
        for outcome in outcomes or ():
            if isinstance(outcome, _Crash) and _is_misspelling(outcome):
                raise outcome
        if outcomes is None or any(_is_other_crash(outcome, error) for outcome in outcomes):
            return [UNKNOWN] * resolved.outputs.count
        if results := [outcome for outcome in outcomes if isinstance(outcome, list)]:
            return list(map(_in_common, zip(*results, strict=True)))
        raise outcomes[0] if isinstance(error, _Crash) else error

    def _with_names(self, found: list[Shape], resolved: Resolved, *inputs: Any) -> list[Shape]:
        outcomes = None if all(x.is_known for x in found) else self._outcomes(resolved, *inputs)
        if outcomes is None or any(isinstance(outcome, _Crash) for outcome in outcomes):
            return found
        results = [outcome for outcome in outcomes if isinstance(outcome, list)]
        named = map(_in_common, zip(*results, strict=True)) if results else found
        pairs = zip(found, named, strict=True)
        return [a.merge(b) if a.is_compatible_with(b) else a for a, b in pairs]

    def _outcomes(
        self, resolved: Resolved, shapes: Sequence[Shape], values: Mapping[int, Array | None]
    ) -> list[Any] | None:
        """The shapes or the error for each way in which the sizes can turn out. See `explore`."""

        def outcome(run: Run) -> list[Shape] | ValidationError:
            data = {i: Untouchable(run) if x is None else x for i, x in values.items()}
            found: list[Shape] | ValidationError
            try:
                found = self._run(resolved, [_standing_in(run, shape) for shape in shapes], data)
            except ValidationError as error:
                found = error
            # A stand-in's text will do for a message, and for nothing else.
            if run.made_text and not (isinstance(found, ValidationError) and "?" in str(found)):
                run.give_up()
            return found

        return explore(outcome)

    def _run(
        self, resolved: Resolved, shapes: Sequence[Any], values: Mapping[int, Any]
    ) -> list[Shape]:
        layout = resolved.inputs
        keywords = functions.as_keywords(resolved.attrs, self.keywords)
        grouped = layout.group([values.get(position) for position in range(len(shapes))])
        for arg, value in zip(layout.args, grouped, strict=True):
            if arg.name in self.value_inputs:
                keywords[arg.name + _VALUE] = value
        result = self._call(layout.group(shapes) if self.takes_shapes else (), keywords)
        if self.source.is_check:
            self._judge(result)
            return [UNKNOWN] * resolved.outputs.count
        try:
            layout = resolved.outputs
            if not _is_sequence(result, len(layout.args)) or not _has_shapes(result):
                layout = layout.first(self.output_count)  # patterns may describe the residuals
            return _read_shapes(result, layout) + [UNKNOWN] * (
                resolved.outputs.count - layout.count
            )
        except ValidationError as error:
            raise ValidationError(f"{self.source} returned {brief(result)}: {error}") from None

    def _call(self, shapes: Sequence[Any], keywords: dict[str, Any]) -> Any:
        try:
            return outside_graphs(self.source.function, *shapes, **keywords)
        except Exception as error:
            if (
                not isinstance(error, ValueError | AssertionError)
                or type(error) is UnknownRankError
            ):
                raise _Crash(f"{self.source} raised {error!r}") from error
            raise ValidationError(str(error) or f"{self.source} raised {error!r}") from error

    def _judge(self, verdict: object) -> None:
        if isinstance(verdict, str):
            raise ValidationError(verdict)
        if verdict is not None and not verdict:
            raise ValidationError(f"{self.source} does not hold")


def _has_sizes(shape: Shape) -> bool:
    return shape.is_known and not any(map(symbols.is_jaxs, shape))


def _is_misspelling(error: ValidationError) -> bool:
    """Such as `x.rnak`. It is not one if the attribute was looked for on None."""
    cause = error.__cause__
    return isinstance(cause, NameError) or (
        isinstance(cause, AttributeError) and cause.obj is not None
    )


def _is_other_crash(outcome: object, error: ValidationError) -> bool:
    """That may be down to the stand-ins, so it proves nothing."""
    return isinstance(outcome, _Crash) and outcome.args != error.args


def _standing_in(run: Run, shape: Shape) -> Any:
    if shape.named_dims is None:
        return Untouchable(run)
    sizes: list[Any] = [
        size if type(size) is int or symbols.is_torchs(size) else StandIn(run, size)
        for size in shape.named_dims
    ]
    return Shape(sizes)


def _in_common(shapes: Sequence[Shape]) -> Shape:
    """What holds for an output whichever of these shapes it has."""
    if len({shape.rank for shape in shapes}) > 1 or shapes[0].rank is None:
        return UNKNOWN
    rows: list[Any] = [shape.named_dims for shape in shapes]
    plain = [[size.size if type(size) is StandIn else size for size in row] for row in rows]
    return Shape(x[0] if x.count(x[0]) == len(x) else None for x in zip(*plain, strict=True))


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
        elif length == ABSENT:
            continue
        elif part is None or _is_sequence(part, length):
            shapes += map(Shape, part or [None] * length)
        else:
            raise ValidationError(f"output {arg.name} needs a list of {plural(length, 'shape')}")
    return shapes


def _has_shapes(items: Sequence[Any]) -> bool:
    """Whether it is a list of shapes, and not one shape."""
    return any(isinstance(item, Shape | list | tuple) for item in items)


def _is_sequence(value: object, length: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == length
