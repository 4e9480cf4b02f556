"""A declaration in the making."""

from __future__ import annotations

from typing import Any, NamedTuple

from attrs import asdict, evolve

from opforge import spec
from opforge.binding.binder import Binder
from opforge.binding.rules import Rule, RuleSource
from opforge.defs.op_def import OpDef
from opforge.defs.references import CrossReferenceError
from opforge.errors import RegistrationError, SpecError
from opforge.support.location import Location, user_location


class _Written(NamedTuple):
    role: str
    text: str
    location: Location


class Draft:
    """Parses each spec as it comes, and remembers where, for faults that show only later."""

    def __init__(self, start: str | OpDef, location: Location) -> None:
        self.fields: dict[str, Any] = (
            asdict(start, recurse=False) if isinstance(start, OpDef) else {"name": start}
        )
        self.rules: list[RuleSource] = []
        self.has_no_gradient = False
        self._location = location
        self._written: dict[tuple[type, str], _Written] = {}

    def add_spec(self, role: str, text: str, doc: str) -> None:
        """Add an "attr", an "input", an "output" or a "residual"."""
        written = _Written(role, text, user_location())
        try:
            record: Any = spec.parse(role, text)
        except spec.SpecFault as fault:
            raise self._explain(fault, written) from None
        self.extend(role + "s", evolve(record, doc=doc) if doc else record)
        self._written[type(record), record.name] = written

    def extend(self, field: str, *items: object) -> None:
        self.fields[field] = (*(self.fields.get(field) or ()), *items)

    def seal(self) -> Binder:
        fields = dict(self.fields)
        if self.has_no_gradient:
            fields["not_differentiable"] = tuple(arg.name for arg in fields.get("inputs", ()))
        try:
            op_def = OpDef(**fields)
        except CrossReferenceError as error:
            written = self._written.get((type(error.record), error.record.name))
            if written is None:
                raise self.fault(str(error), self._location) from None
            fault = spec.SpecFault.at_word(str(error), written.text, error.word)
            raise self._explain(fault, written) from None
        except SpecError as error:
            raise self.fault(str(error), self._location) from None
        return Binder(op_def, [self._rule(op_def, source) for source in self.rules])

    def fault(self, problem: str, location: Location | None = None) -> SpecError:
        return SpecError(f"op {self.fields['name']} at {location or user_location()}: {problem}")

    def _rule(self, op_def: OpDef, source: RuleSource) -> Rule:
        try:
            return Rule.of(op_def, source)
        except RegistrationError as error:
            raise self.fault(str(error), source.location) from None

    def _explain(self, fault: spec.SpecFault, written: _Written) -> SpecError:
        role, text, location = written
        heading = f"op {self.fields['name']}, {role} spec at {location}"
        text = text if isinstance(text, str) else ""
        return fault.explain(heading, text, spec.correction(role, text))
