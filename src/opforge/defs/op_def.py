"""The declaration of an op, and what it says about one set of attr values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from attrs import evolve, frozen

from opforge.data import tickets
from opforge.data.dtypes import BY_NAME, DType
from opforge.defs import dict_schema, dicts, naming
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import ABSENT, Layout
from opforge.defs.references import check_references, data_sizes
from opforge.errors import FormatError, SpecError, ValidationError, blaming
from opforge.support.messages import brief, listing, suggest
from opforge.support.records import Record


class Deprecation(NamedTuple):
    version: int
    explanation: str


class Resolved(NamedTuple):
    attrs: Mapping[str, Any]
    input_types: tuple[DType, ...]
    output_types: tuple[DType, ...]
    inputs: Layout
    outputs: Layout


@frozen(getstate_setstate=False)
class OpDef(Record):
    """An op's `name`, `attrs`, `inputs`, `outputs`, `doc` and flags, such as `is_stateful`."""

    name: str
    attrs: tuple[AttrDef, ...] = ()
    inputs: tuple[ArgDef, ...] = ()
    outputs: tuple[ArgDef, ...] = ()
    doc: str = ""
    is_commutative: bool = False
    is_aggregate: bool = False
    is_stateful: bool = False
    allows_uninitialized_input: bool = False
    is_distributed_communication: bool = False
    is_batched: bool = False
    not_differentiable: tuple[str, ...] = ()
    """The inputs, outputs and residuals that derivatives treat as constants."""
    deprecation: Deprecation | None = None
    residuals: tuple[ArgDef, ...] = ()
    """What the kernel returns after its outputs, for the derivative rules alone."""
    saves: tuple[str, ...] | None = None
    """The inputs and outputs that the derivative rules read. None stands for all."""
    linear: tuple[str, ...] = ()
    """The op is linear in each of these inputs while the others are fixed."""
    has_surrogate_gradient: bool = False
    """Whether its gradient is, on purpose, not its derivative."""

    def __attrs_post_init__(self) -> None:
        if fault := naming.op_name_fault(self.name):
            raise SpecError(fault)
        results = (*self.outputs, *self.residuals)
        object.__setattr__(self, "attrs", check_references(self.attrs, self.inputs, results))
        if any(arg.type is BY_NAME["resource"] for arg in (*self.inputs, *self.outputs)):
            object.__setattr__(self, "is_stateful", True)
        _check_names(self.linear, self.inputs, "input")
        _check_names(self.saves or (), (*self.inputs, *results), "input or output")
        _check_names(self.not_differentiable, (*self.inputs, *results), "input or output")
        if self.residuals and not (self.outputs and all(not x.is_ref for x in self.residuals)):
            raise SpecError("a residual must follow an output, and cannot be a Ref")
        if self.is_batched and not (
            any(arg.has_batch for arg in self.inputs) and all(arg.has_batch for arg in self.outputs)
        ):
            raise SpecError("a batched op needs '...' in the pattern of an input and every output")

    @cached_property
    def results(self) -> tuple[ArgDef, ...]:
        """The outputs and then the residuals, as they pass from op to op."""
        return (*self.outputs, *map(_as_passed, self.residuals))

    @cached_property
    def ticketed(self) -> tuple[int, ...]:
        """The positions among the `results` of the residuals that are Handles."""
        residuals = enumerate(self.residuals, len(self.outputs))
        return tuple(position for position, arg in residuals if self.results[position] is not arg)

    @cached_property
    def attrs_by_name(self) -> dict[str, AttrDef]:
        return {attr.name: attr for attr in self.attrs}

    @cached_property
    def inferred_attrs(self) -> frozenset[str]:
        """The names of the type and length attrs that a call's inputs decide."""
        return frozenset(_attrs_of(self.inputs))

    @cached_property
    def nullable_attrs(self) -> frozenset[str]:
        """Those that a call may leave None: optional ones, and those of optional inputs alone."""
        always = _attrs_of(arg for arg in self.inputs if not arg.is_optional)
        return self.inferred_attrs - always | {attr.name for attr in self.attrs if attr.is_optional}

    @cached_property
    def free_attrs(self) -> frozenset[str]:
        """Those that are no choice from a set, and decide neither a dtype nor a list's length."""
        decisive = _attrs_of((*self.inputs, *self.results))
        return frozenset(a.name for a in self.attrs if not a.allowed and a.name not in decisive)

    @cached_property
    def data_sizes(self) -> tuple[str, ...]:
        """The names in the outputs' patterns, such as `_k`, whose values depend on the data."""
        return data_sizes(self.inputs, self.results)

    @property
    def summary(self) -> str:
        """The first paragraph of the doc."""
        return self.doc.partition("\n\n")[0]

    @property
    def has_effects(self) -> bool:
        """Whether a call must not be dropped, merged or reordered."""
        return self.is_stateful or not self.outputs

    @property
    def has_refs(self) -> bool:
        """Whether any input is a Ref."""
        return any(arg.is_ref for arg in self.inputs)

    def may_vary(self, arg: ArgDef) -> bool:
        """Whether an input or a result has a derivative in some call."""
        types = self.attr(arg.type).allowed if isinstance(arg.type, str) else [arg.type]
        is_inexact = not types or any(dtype.kind in ("float", "complex") for dtype in types)
        return is_inexact and arg.name not in self.not_differentiable

    def without_docs(self) -> OpDef:
        def bare(records: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(evolve(record, doc="") for record in records)

        fields: Any = {
            x: bare(getattr(self, x)) for x in ("attrs", "inputs", "outputs", "residuals")
        }
        return evolve(self, **fields, doc="")

    def input_layout(self, groups: Sequence[Any]) -> Layout:
        """That of a call whose first arguments are these, with a list for a list arg."""
        if self.flat_inputs:
            return self.flat_inputs
        lengths = [
            ABSENT if arg.is_optional and x is None else len(x) if self.is_list(arg) else None
            for arg, x in zip(self.inputs, groups, strict=False)
        ]
        return Layout(self.inputs, tuple(lengths))

    @cached_property
    def flat_inputs(self) -> Layout | None:
        """The layout of every call, if no input is a list or optional."""
        varies = any(arg.is_optional or self.is_list(arg) for arg in self.inputs)
        return None if varies else Layout(self.inputs, (None,) * len(self.inputs))

    def is_list(self, arg: ArgDef) -> bool:
        return bool(arg.number_attr or (arg.type_attr and self.attr(arg.type_attr).is_list))

    def attr(self, name: str) -> AttrDef:
        """The declaration of the attr of this name."""
        if name not in self.attrs_by_name:
            hint = suggest(str(name), self.attrs_by_name)
            if not hint and self.attrs:
                hint = f". The attrs are: {listing(self.attrs_by_name)}"
            raise ValidationError(f"there is no attr {brief(name)}{hint}")
        return self.attrs_by_name[name]

    def resolve(self, attrs: Mapping[str, Any], absent: Collection[str] = ()) -> Resolved:
        """Fill in defaults, validate every attr, and work out the types of inputs and outputs.

        `absent` names the optional inputs that are left out.
        """
        with blaming(self.name):
            values = {attr.name: attr.default for attr in self.attrs}
            for name, value in attrs.items():
                if value is not None or name not in self.nullable_attrs:
                    values[name] = self.attr(name).convert(value)
            absent = self._absent_args(absent) if absent else ()
            if unset := [name for name, value in values.items() if value is None]:
                used = _attrs_of(a for a in (*self.inputs, *self.results) if a.name not in absent)
                self.require(x for x in unset if x in used or x not in self.nullable_attrs)
            input_types, inputs = _spread(self.inputs, values, absent)
            output_types, outputs = _spread(self.results, values, absent)
        return Resolved(MappingProxyType(values), input_types, output_types, inputs, outputs)

    def _absent_args(self, inputs: Collection[str]) -> set[str]:
        optional = [arg.name for arg in self.inputs if arg.is_optional]
        for name in inputs:
            if name not in optional:
                raise ValidationError(f"there is no optional input {brief(name)}")
        pairs = zip(self.inputs, self.outputs, strict=False)
        return {*inputs, *(y.name for x, y in pairs if y.is_optional and x.name in inputs)}

    def require(self, missing: Iterable[str]) -> None:
        if specs := [f"'{self.attr(name)}'" for name in missing]:
            raise ValidationError(f"no value was given for attr {listing(specs, 700)}")

    def to_dict(self) -> dict[str, Any]:
        """TensorFlow's OpDef in protobuf's JSON form, with our additions under "opforge"."""
        summary, _, description = self.doc.partition("\n\n")
        return dicts.without_empty(
            name=self.name,
            input_arg=[dicts.arg_to_dict(arg, self.is_list(arg)) for arg in self.inputs],
            output_arg=[dicts.arg_to_dict(arg, self.is_list(arg)) for arg in self.outputs],
            attr=[dicts.attr_to_dict(attr) for attr in self.attrs],
            summary=summary,
            description=description,
            deprecation=self.deprecation and self.deprecation._asdict(),
            **{flag: getattr(self, flag) for flag in dict_schema.FLAGS},
            opforge=dicts.without_empty(
                is_batched=self.is_batched,
                not_differentiable=list(self.not_differentiable),
                residual_arg=[dicts.arg_to_dict(arg, self.is_list(arg)) for arg in self.residuals],
                linear=list(self.linear),
                has_surrogate_gradient=self.has_surrogate_gradient,
            )
            | ({} if self.saves is None else {"saves": list(self.saves)}),
        )

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> OpDef:
        """The reverse of `to_dict`. It validates the result as it would a declaration."""
        try:
            data = dict_schema.read_op(data, ())
            additions, deprecation = data.get("opforge", {}), data.get("deprecation")
            paragraphs = data.get("summary", ""), data.get("description", "")
            if deprecation is not None:
                version, why = deprecation.get("version", 0), deprecation.get("explanation", "")
                deprecation = Deprecation(version, why)
            return OpDef(
                name=data["name"],
                attrs=tuple(map(dicts.attr_from_dict, data.get("attr", ()))),
                inputs=tuple(map(dicts.arg_from_dict, data.get("input_arg", ()))),
                outputs=tuple(map(dicts.arg_from_dict, data.get("output_arg", ()))),
                doc="\n\n".join(filter(None, paragraphs)),
                is_batched=additions.get("is_batched", False),
                not_differentiable=tuple(additions.get("not_differentiable", ())),
                deprecation=deprecation,
                residuals=tuple(map(dicts.arg_from_dict, additions.get("residual_arg", ()))),
                saves=tuple(additions["saves"]) if "saves" in additions else None,
                linear=tuple(additions.get("linear", ())),
                has_surrogate_gradient=additions.get("has_surrogate_gradient", False),
                **{flag: data.get(flag, False) for flag in dict_schema.FLAGS},
            )
        except ValueError as error:
            name = data.get("name") if isinstance(data, Mapping) else data
            raise FormatError(f"{brief(name)} is not a valid OpDef: {error}") from error


def _check_names(names: Iterable[str], args: Sequence[ArgDef], role: str) -> None:
    known = [arg.name for arg in args]
    for name in names:
        if name not in known:
            raise SpecError(f"there is no {role} {brief(name)}{suggest(str(name), known)}")


def _as_passed(residual: ArgDef) -> ArgDef:
    """See `opforge.data.tickets`."""
    is_handle = isinstance(residual.type, DType) and residual.type.kind == "opaque"
    return evolve(residual, type=tickets.DTYPE, pattern=()) if is_handle else residual


def _attrs_of(args: Iterable[ArgDef]) -> set[str]:
    return {name for arg in args for name in arg.attr_names}


def _spread(
    args: tuple[ArgDef, ...], attrs: Mapping[str, Any], absent: Collection[str]
) -> tuple[tuple[DType, ...], Layout]:
    types = [None if arg.name in absent else arg.types(attrs) for arg in args]
    lengths = [ABSENT if x is None else len(x) if isinstance(x, tuple) else None for x in types]
    layout = Layout(args, tuple(lengths))
    return tuple(layout.spread(types)), layout
