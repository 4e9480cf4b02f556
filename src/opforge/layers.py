"""For inference engines: parameters in an Operator, computation in a Layer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from opforge.binding.functions import as_keywords, attr_keywords
from opforge.binding.signature import positional_attrs
from opforge.core.op import Op
from opforge.core.registry import get_op
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import attr_name_fault, op_name_fault, parameter_name
from opforge.defs.op_def import OpDef
from opforge.defs.values import AttrKind
from opforge.dispatch.class_kernels import OpKernel
from opforge.errors import ValidationError, blaming
from opforge.support.location import user_origin
from opforge.support.messages import brief, listing, plural


class _NoSuchAttr(ValidationError, AttributeError):
    pass


class Operator:
    """An op with values for its attrs, which are validated whenever one is set.

    >>> operator = Operator("ThresholdRelu", thresh=0.5)
    >>> operator.thresh = 1.0
    >>> create_layer(operator).forward([[0.75, 1.5]])
    [Tensor([0. , 1.5], dtype=float32)]
    """

    # Every public name is left free for an attr.
    __slots__ = ("_attrs", "_op")
    _op: Op
    _attrs: dict[str, Any]

    def __init__(self, op: str | Op, /, **attrs: Any) -> None:
        object.__setattr__(self, "_op", op if isinstance(op, Op) else get_op(op))
        defaults = {a.name: a.default for a in positional_attrs(self._op.op_def)}
        self._update(defaults, attrs)

    def _update(self, current: dict[str, Any], changes: dict[str, Any]) -> None:
        op, op_def, attrs = self._op, self._op.op_def, dict(current)
        with blaming(op.name):
            for keyword, value in changes.items():
                attr = self._attr(keyword)
                if value is None and attr.name in op_def.inferred_attrs & op_def.nullable_attrs:
                    attrs.pop(attr.name, None)  # the inputs decide, so checks must wait for them
                else:
                    attrs[attr.name] = attr.convert(value)
            op_def.require(x for x in attrs if attrs[x] is None and x not in op_def.nullable_attrs)
            for check in op.binder.attr_checks:
                if set(check.keywords) <= set(map(parameter_name, attrs)):
                    check.check_attrs(attrs)
        object.__setattr__(self, "_attrs", attrs)

    def _attr(self, keyword: str) -> AttrDef:
        op_def = self._op.op_def
        names = dict(zip(attr_keywords(op_def), op_def.attrs_by_name, strict=True))
        try:
            return op_def.attr(names.get(keyword, keyword))
        except ValidationError as error:
            raise _NoSuchAttr(str(error)).blame(op_def.name) from None

    def _keywords(self) -> dict[str, Any]:
        return as_keywords(self._attrs, attr_keywords(self._op.op_def))

    def __getattr__(self, keyword: str) -> Any:
        """An inferred or optional attr is None unless it was set."""
        if keyword.startswith("_"):
            raise AttributeError(keyword)
        return self._attrs.get(self._attr(keyword).name)

    def __setattr__(self, keyword: str, value: Any) -> None:
        self._update(self._attrs, {keyword: value})

    def __dir__(self) -> list[str]:
        return attr_keywords(self._op.op_def)

    def __reduce__(self) -> tuple[Any, ...]:
        return _operator, (self._op, self._keywords())

    def __repr__(self) -> str:
        attrs = "".join(f", {key}={brief(value)}" for key, value in self._keywords().items())
        return f"Operator({self._op.name!r}{attrs})"


def _operator(op: Op, attrs: dict[str, Any]) -> Operator:
    return Operator(op, **attrs)


class Layer:
    """Runs an Operator over a batch, with the attrs that it has at the time.

    `Layer(kernel_class, operator)` runs that class in place of the op's registered kernels.
    `Layer(kernel_class, **attrs)` needs no op: it takes one input, and gives an output of its
    dtype.
    """

    def __init__(
        self, source: Operator | type[OpKernel], operator: Operator | None = None, /, **attrs: Any
    ) -> None:
        if isinstance(source, Operator) and operator is None and not attrs:
            self.operator, self._op = source, source._op
        elif isinstance(source, type) and not (operator and attrs):
            self._op = _private_op(source, operator, attrs)
            self.operator = operator or Operator(self._op, **attrs)
        else:
            raise ValidationError(
                "a Layer takes an Operator, or a kernel class with either an Operator or attrs"
            )

    def forward(self, batch: Iterable[Any]) -> list[Any]:
        """A result for each item, which is an input, or a tuple if the op has several.

        A tuple may have None for an optional input, or stop before it.
        """
        if not isinstance(batch, Iterable) or hasattr(batch, "shape"):
            raise ValidationError("forward takes a list of inputs, such as [tensor]")
        op, attrs = self._op, self.operator._keywords()
        return [op(*_inputs_in(item, op.op_def), **attrs) for item in batch]

    def __repr__(self) -> str:
        return f"Layer({self.operator!r})"


def create_layer(operator: Operator) -> Layer:
    """The layer that runs `operator` on its op's registered kernels."""
    return Layer(operator)


def _inputs_in(item: Any, op_def: OpDef) -> Sequence[Any]:
    args = op_def.inputs
    least = max((i for i, arg in enumerate(args, 1) if not arg.is_optional), default=0)
    may_be_bare = least <= 1 <= len(args)
    if len(args) == 1 or (may_be_bare and not isinstance(item, tuple | list)):
        return (item,)
    if may_be_bare and isinstance(item, list):
        first, names = args[0].name, listing(arg.name for arg in args)
        problem = (
            f"a list in a batch could be input {first} or a row of inputs. "
            f"Write a tuple: ({first},) or ({names})"
        )
    elif isinstance(item, tuple | list) and least <= len(item) <= len(args):
        return item
    else:
        count = f"{least} to " * (least < len(args)) + plural(len(args), "input")
        problem = f"each item of a batch must be a tuple of {count}"
    raise ValidationError(problem).blame(op_def.name)


def _private_op(kernel: type[OpKernel], operator: Operator | None, attrs: dict[str, Any]) -> Op:
    if operator:
        op = Op(operator._op.op_def, user_origin(), None)
        op._draft.rules = operator._op._draft.rules
    else:
        name = "Layer" if op_name_fault(kernel.__name__) else kernel.__name__
        declared = (AttrDef("T", "type"), *(_attr_like(key, attrs[key]) for key in attrs))
        args = (ArgDef("layer_input", "T"),), (ArgDef("layer_output", "T"),)
        op = Op(OpDef(name, declared, *args), user_origin(), None)
    op.kernel(kernel)
    return op


def _attr_like(name: str, value: Any) -> AttrDef:
    """The declaration of an attr that can hold `value`."""
    if fault := attr_name_fault(name):
        raise ValidationError(fault)
    if value is None:
        return AttrDef(name, "shape", is_optional=True)  # the one kind whose values include None
    kinds: tuple[AttrKind, ...] = ("int", "float", "bool", "string", "type", "tensor", "shape")
    for kind in kinds:
        attr = AttrDef(name, kind, is_list=isinstance(value, list | tuple))
        with suppress(ValidationError):
            attr.convert(value)
            return attr
    raise ValidationError(f"attr {name} is {brief(value)}, which no kind of attr can hold")
