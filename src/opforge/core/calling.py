"""The Python function behind an op's handle.

It is generated with the op's own parameters, so Python matches the arguments. It then makes a key
of them, looks up what was prepared for that key, and calls it.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Hashable, Mapping, Sequence
from inspect import Signature
from typing import TYPE_CHECKING, Any

import numpy as np

from opforge.binding.binder import MAX_KEY_BYTES
from opforge.binding.signature import MISSING, inferred_attrs, positional_attrs, signature_of
from opforge.core import handlers, kinds
from opforge.core.call import Call
from opforge.core.handlers import KEYS, Handler, Prepared
from opforge.core.results import without_residuals
from opforge.data.tensor import Tensor
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import Layout
from opforge.defs.naming import parameter_name
from opforge.defs.values import fingerprint
from opforge.errors import OpForgeError, ValidationError
from opforge.support.codegen import Function, define, each
from opforge.support.location import user_frame
from opforge.support.messages import brief, listing, plural, shorten, suggest
from opforge.support.scope import active_scope

if TYPE_CHECKING:
    from opforge.core.op import Op

# Parameters begin with a letter, so every other name here begins with an underscore.
_TEMPLATE = """
def call({positional} *_extra, {keywords} name=None, **_unknown):
    if _extra or _unknown:
        _caller.refuse(_extra, _unknown)
    try:
        _key = (_caller, name, (_now := _scope()) and not _now.graph.trace, {keys})
        _prepared = _op._table.prepared.get(_key)
    except _NO_KEY:
        _key = _prepared = None
    try:
        _prepared = _prepared or _caller.prepare(_key, ({inputs}), ({attrs}), name)
        return {finish}(_prepared({passed}))
    except _OpForgeError as _error:
        _caller.blame(_error, name)
        raise
"""


_INPUT_KEY = """(
    {0}.dtype if _type({0}) is _ndarray
    else ({0}._array.dtype,) if _type({0}) is _Tensor and _type({0}._array) is _ndarray
    else _KEYS[_type({0})]({0})
)"""


def make_function(op: Op, label: str, handler: Handler | None = None) -> Function:
    """Given a handler, every call goes to it, whatever the kind of its inputs."""
    op_def = op.op_def
    inputs = [parameter_name(arg.name) for arg in op_def.inputs]
    given = [parameter_name(attr.name) for attr in positional_attrs(op_def)]
    inferred = [parameter_name(attr.name) for attr in inferred_attrs(op_def)]
    keys = [_input_key(arg, op_def.is_list(arg)) for arg in op_def.inputs]
    optional = {parameter_name(arg.name) for arg in op_def.inputs if arg.is_optional}
    positional = [f"{x}={None if x in optional else '_MISSING'}" for x in inputs + given]
    keys += [
        _attr_key(attr) for attr in positional_attrs(op_def) if attr.name not in op.binder.numbers
    ]
    keys += [f"{name} is None or _fingerprint({name})" for name in inferred]
    source = _TEMPLATE.format(
        positional=each("{}", positional),
        keywords=each("{}=None", inferred),
        finish="_visible" if op_def.residuals else "",
        keys=each("{}", keys),
        inputs=each("{}", inputs),
        attrs=each("{}", given + inferred),
        passed=each("{}", inputs + list(map(parameter_name, op.binder.numbers))),
    )
    own = {"_op": op, "_caller": Caller(op, label, handler), "_visible": without_residuals(op_def)}
    function = define("call", source, _HELPERS | own)
    function.__name__ = function.__qualname__ = op.name
    vars(function)["autograph_info__"] = None  # or tf.function would try to rewrite it
    return function


class Variant:
    """An op with its label or its handler fixed, as `op.using` and `to_jax` give it."""

    __slots__ = ("__call__", "__dict__", "__weakref__")  # a method would cost a frame
    __call__: Function
    autograph_info__ = None

    def __init__(self, op: Op, label: str, handler: Any = None) -> None:
        self.op, self.label, self.handler = op, label, handler
        self.__call__ = make_function(op, label, handler)
        self.__name__ = self.__qualname__ = op.name

    @property
    def __signature__(self) -> Signature:
        return signature_of(self.op.op_def)

    def explain(self, /, *args: Any, **keywords: Any) -> str:
        """As `Op.explain`, with this label."""
        return self.op._explain(self.label, args, keywords, self.handler)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.handler:
            return self.handler.native, (self.op, self.label)
        return self.op.using, (self.label,)


def _input_key(arg: ArgDef, is_list: bool) -> str:
    name = parameter_name(arg.name)
    key = f"_key_of_list({name})" if is_list else _INPUT_KEY.format(name)
    return f"{name} is None or {key}" if arg.is_optional else key


def _attr_key(attr: AttrDef) -> str:
    """An expression that tells `1` from `True` and `0.0` from `-0.0`, as `fingerprint` does."""
    name = parameter_name(attr.name)
    in_full = f"{name} is _MISSING or _fingerprint({name})"
    if attr.is_list or attr.kind in ("shape", "tensor", "func"):
        return in_full
    if attr.kind == "float":
        return f"_type({name}), {name} if _type({name}) is _float and {name} else {in_full}"
    return f"_type({name}), {name}"


def _key_of_list(values: Any) -> Hashable:
    if not isinstance(values, (list, tuple)):
        raise TypeError("a list arg takes a list")
    keys = []
    for value in values:
        keys.append(value.dtype if type(value) is np.ndarray else KEYS[type(value)](value))
    return tuple(keys)


_HELPERS: dict[str, Any] = {
    "_KEYS": KEYS,
    "_MISSING": MISSING,
    "_NO_KEY": handlers.NO_KEY,
    "_OpForgeError": OpForgeError,
    "_fingerprint": lambda value: fingerprint(value, MAX_KEY_BYTES),
    "_key_of_list": _key_of_list,
    "_Tensor": Tensor,
    "_float": float,
    "_ndarray": np.ndarray,
    "_scope": active_scope.get,
    "_type": type,
}


class Caller:
    """The part of that function which is not in a hurry. Arguments come in its order."""

    def __init__(self, op: Op, label: str = "", handler: Handler | None = None) -> None:
        self._op, self._label, self._handler = op, label, handler
        # None also means "not given" for an attr that is inferred.
        self._attrs = [(attr.name, MISSING) for attr in positional_attrs(op.op_def)]
        self._attrs += [(attr.name, None) for attr in inferred_attrs(op.op_def)]

    def prepare(
        self, key: Hashable, args: Sequence[Any], attrs: Sequence[Any], name: str | None
    ) -> Prepared:
        if kinds.are_recorded([*args, *attrs]):
            recorder: Function = importlib.import_module(kinds.FX).recorder
            self._require_inputs(args)
            return recorder(self._op, self._label, args, self._given(attrs))  # type: ignore[no-any-return]
        call = self.make_call(args, attrs, name)
        if deprecation := self._op.op_def.deprecation:
            key = None  # so that every call warns
            message = f"op {self._op.name} is deprecated. {deprecation.explanation}".strip()
            warnings.warn(message, DeprecationWarning, stacklevel=user_frame()[1])
        return handlers.prepare(call, key, self._handler)

    def make_call(self, args: Sequence[Any], attrs: Sequence[Any], name: str | None) -> Call:
        layout, given = self._layout(args), self._given(attrs)
        return Call(self._op, layout.spread(args), layout.lengths, given, name, self._label)

    def blame(self, error: OpForgeError, name: object) -> None:
        scope = active_scope.get()
        node = (scope.prefix if scope else "") + name if isinstance(name, str) else None
        error.blame_unless_blamed(self._op.name, node and shorten(node, 200))

    def refuse(self, extra: Sequence[Any], unknown: Mapping[str, Any]) -> None:
        """Explain arguments that the signature has no place for."""
        signature = signature_of(self._op.op_def)
        if extra:
            problem = f"got {plural(len(extra), 'positional argument')} too many"
        else:
            keyword = next(iter(unknown))
            problem = f"there is no attr or input {brief(keyword)}"
            problem += suggest(keyword, signature.parameters)
        usage = shorten(f"{self._op.name}{signature}", 500)
        raise ValidationError(f"{problem}\n    {usage}").blame(self._op.name)

    def _given(self, attrs: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(self._attrs, attrs, strict=True)
        return {attr: value for (attr, absent), value in pairs if value is not absent}

    def _require_inputs(self, args: Sequence[Any]) -> None:
        pairs = zip(self._op.op_def.inputs, args, strict=True)
        if missing := [f"'{arg}'" for arg, value in pairs if value is MISSING]:
            raise ValidationError(f"no value was given for input {listing(missing)}")

    def _layout(self, args: Sequence[Any]) -> Layout:
        op_def = self._op.op_def
        self._require_inputs(args)
        for arg, value in zip(op_def.inputs, args, strict=True):
            if value is None and arg.is_optional:
                continue
            if value is None:
                raise ValidationError(
                    f"input {arg.name}: None is not an array. To allow it, declare '{arg}?'"
                )
            if op_def.is_list(arg) and not isinstance(value, list | tuple):
                raise ValidationError(
                    f"input '{arg}' takes a list of tensors, but got {type(value).__name__}"
                )
        return op_def.input_layout(args)
