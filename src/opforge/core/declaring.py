"""The chain of calls that declares an op."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, cast

from opforge.binding.binder import Binder
from opforge.binding.rules import RuleSource
from opforge.core.draft import Draft
from opforge.core.registry import Registry
from opforge.data.shapes import is_integer
from opforge.defs.naming import op_name_fault
from opforge.defs.op_def import Deprecation, OpDef
from opforge.errors import RegistrationError, SpecError
from opforge.support.forks import new_lock
from opforge.support.location import Location, Origin, user_location
from opforge.support.messages import brief

if TYPE_CHECKING:
    from opforge.core.op import Op

lock = new_lock()
"""Guards changes to ops. It is never held while a user's function runs."""


class Builder:
    """Each method returns the op. There is no closing call: the first use seals it."""

    def __init__(
        self, start: str | OpDef, origin: Origin, registry: Registry | None, replace: bool = False
    ) -> None:
        self.name = start.name if isinstance(start, OpDef) else start
        """As it was declared, with its namespace if it has one."""
        if fault := op_name_fault(self.name):
            raise SpecError(f"op {brief(self.name)} at {origin}: {fault}")
        self.origin = origin
        self._registry, self._replace = registry, replace
        self._draft = Draft(start, origin.location)
        self._binder: Binder | None = None
        self._sealed_at: Location | None = None
        self._is_entered = False
        self._enter()

    def attr(self, spec: str, *, doc: str = "") -> Self:
        """Add an attr, such as `"T: {int32, float}"`, `"axis: int = -1"` or `"k: int = None"`."""
        return self._add("attr", spec, doc)

    def input(self, spec: str, *, doc: str = "") -> Self:
        """Add an input, such as `"x: T[..., d]"`, `"values: N * T"` or `"bias: T[d]?"`."""
        return self._add("input", spec, doc)

    def output(self, spec: str, *, doc: str = "") -> Self:
        """Add an output, such as `"y: T[..., 2 * d]"`."""
        return self._add("output", spec, doc)

    def residual(self, spec: str, *, doc: str = "") -> Self:
        """Add a result that the kernel returns after its outputs, and that callers do not see.

        The derivative rules find it in `ctx.residuals`.
        """
        return self._add("residual", spec, doc)

    def doc(self, text: str) -> Self:
        """Describe the op. Indentation is removed, as from a docstring."""
        return self._change(lambda draft: draft.fields.update(doc=_text(draft, "a doc", text)))

    def stateful(self) -> Self:
        """Declare that equal calls may give different results, or have effects."""
        return self._flag("is_stateful")

    def commutative(self) -> Self:
        """Declare that the order of the inputs does not matter."""
        return self._flag("is_commutative")

    def aggregate(self) -> Self:
        """Declare that the op combines any number of inputs, in any order and grouping."""
        return self._flag("is_aggregate")

    def allows_uninitialized_input(self) -> Self:
        """Record TensorFlow's flag of this name."""
        return self._flag("allows_uninitialized_input")

    def distributed_communication(self) -> Self:
        """Record TensorFlow's flag `is_distributed_communication`."""
        return self._flag("is_distributed_communication")

    def batched(self) -> Self:
        """Declare that positions along the `...` of the shape patterns are independent."""
        return self._flag("is_batched")

    def deprecated(self, version: int | str = 0, explanation: str = "") -> Self:
        """Warn when the op is called. The version, which TensorFlow records, may be left out."""
        if isinstance(version, str) and not explanation:
            return self.deprecated(0, version)

        def change(draft: Draft) -> None:
            if not is_integer(version):
                raise draft.fault(f"a version is an int, not {brief(version)}")
            why = _text(draft, "an explanation", explanation)
            draft.fields["deprecation"] = Deprecation(int(version), why)

        return self._change(change)

    def not_differentiable(self, *inputs: str) -> Self:
        """Have derivatives treat these inputs or outputs as constants, or with no names all."""
        if inputs:
            return self._change(lambda draft: draft.extend("not_differentiable", *inputs))
        return self._change(lambda draft: setattr(draft, "has_no_gradient", True))

    def saves(self, *names: str) -> Self:
        """Keep only these inputs and outputs for the derivative rules, and not all of them."""
        return self._change(lambda draft: draft.extend("saves", *names))

    def linear(self, *inputs: str) -> Self:
        """Declare that the op is linear in each of these inputs while the others are fixed."""

        def change(draft: Draft) -> None:
            if not inputs:
                raise draft.fault("name the inputs in which it is linear, as in .linear('x')")
            draft.extend("linear", *inputs)

        return self._change(change)

    def surrogate_gradient(self) -> Self:
        """Declare that the gradient is not the derivative, as for a straight-through estimator."""
        return self._flag("has_surrogate_gradient")

    def shape_fn(self, function: Callable[..., Any]) -> Self:
        """Infer output shapes where patterns cannot.

        The function takes a Shape for each input, then the attrs that it names. A keyword such
        as `axis_value` gets the value of the input `axis`, or None while that is not known.
        """
        source = RuleSource(function, False, user_location())
        return self._change(lambda draft: draft.rules.append(source))

    def check(self, function: Callable[..., Any]) -> Self:
        """Add a rule, in the form of a shape function, which may leave out the Shapes.

        It refuses a call by raising ValueError, or by returning False or a message.
        """
        source = RuleSource(function, True, user_location())
        return self._change(lambda draft: draft.rules.append(source))

    @property
    def op_def(self) -> OpDef:
        """The declaration as a frozen record. After this is read, the op cannot be changed."""
        return self.binder.op_def

    @property
    def binder(self) -> Binder:
        return self._binder or self._seal()

    def _add(self, role: str, spec: str, doc: str) -> Self:
        return self._change(lambda draft: draft.add_spec(role, spec, _text(draft, "a doc", doc)))

    def _flag(self, name: str) -> Self:
        return self._change(lambda draft: draft.fields.update({name: True}))

    def _change(self, change: Callable[[Draft], None]) -> Self:
        with lock:
            if self._binder:
                raise RegistrationError(
                    f"op {self.name} cannot be changed: it was sealed by its first use, "
                    f"at {self._sealed_at}. Finish the declaration before that, or declare it anew"
                )
            self._withdrawing_on_fault(change)
            self._enter()
        return self

    def _seal(self) -> Binder:
        with lock:
            if self._binder is None:
                binder: Binder = self._withdrawing_on_fault(Draft.seal)
                self._binder, self._sealed_at = binder, user_location()
                if self._registry:
                    self._registry._settle(cast("Op", self))
            return self._binder

    def _withdrawing_on_fault(self, step: Callable[[Draft], Any]) -> Any:
        try:
            return step(self._draft)
        except SpecError:
            if self._registry:
                self._registry._withdraw(cast("Op", self))
            self._is_entered = False
            raise

    def _enter(self) -> None:
        if self._registry and not self._is_entered:
            self._registry._enter(cast("Op", self), self._replace)
        self._is_entered = True


def _text(draft: Draft, what: str, text: object) -> str:
    if not isinstance(text, str):
        raise draft.fault(f"{what} is a string, not {brief(text)}")
    return inspect.cleandoc(text).strip()
