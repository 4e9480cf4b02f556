"""Generates the Python function behind an op's handle.

It has the op's own parameters, so Python matches the arguments. An eager call like an earlier
one costs a dict look-up, which finds what binding and dispatch decided that time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opforge.binding.binder import MAX_KEY_BYTES
from opforge.binding.signature import inferred_attrs, positional_attrs
from opforge.core.handlers import Frontend, frontend_of, types_with_shortcuts
from opforge.core.results import MISSING, Caller
from opforge.data import dtypes
from opforge.data.libraries import CPU
from opforge.data.tensor import Tensor
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.defs.values import fingerprint
from opforge.dispatch.launcher import Launcher
from opforge.errors import OpForgeError
from opforge.support.caching import remember
from opforge.support.codegen import define
from opforge.support.scope import active_scope

if TYPE_CHECKING:
    from opforge.core.op import Op

# Parameters begin with a letter, so every other name here begins with an underscore.
_FUNCTION = """
def call({positional} *_extra, {keywords} name=None, **_unknown):
    if _extra or _unknown:
        _caller.refuse(_extra, _unknown)
{shortcut}
    return _caller(({inputs}), ({attrs}), name)
"""

_SHORTCUT = """
    _any_tensor = False
{unwrap}
    if {all_arrays} is _ndarray and {nothing_else} is None and _scope() is None:
        try:
            _key = (_label, {key})
            _shortcut = _op._table.shortcuts.get(_key)
        except (_TypeError, _ValueError, _RecursionError):
            _shortcut = False
        if _shortcut is None:
            _shortcut = _prepare(_key, ({arrays}), ({attrs}))
        if _shortcut:
            _function, _dtype, _dims, _launcher = _shortcut
{protect}
            try:
                _result = _function({views})
            except _Exception as _error:
                raise _launcher.failure(_error).blame(_op.name) from _error
            if not (
                _type(_result) is _ndarray
                and _result.dtype is _dtype
                and (_dims is None or _result.shape == _dims)
                and _result.base is None
            ):
                _result = _finish(_launcher, _result, ({arrays}))
            if not _any_tensor:
                return _result
            _tensor = _new(_Tensor)
            _tensor._array = _result
            return _tensor
"""

_FRONTENDS_SHORTCUT = """
    if _type({first}) in _types_with_shortcuts and {nothing_else} is None:
        try:
            _key = ({key})
            _shortcut = _from_frontends.get(_key)
        except (_AttributeError, _TypeError, _ValueError, _RecursionError):
            _shortcut = False
        if _shortcut is None:
            _shortcut = _ask_frontend(_key, ({inputs}), ({attrs}))
        if _shortcut:
            return _shortcut({inputs})
"""

_UNWRAP = """\
    _array{i} = {name}
    if _type({name}) is _Tensor:
        _array{i}, _any_tensor = {name}._array, True
"""

_PROTECT = """\
            _view{i} = _array{i}.view()
            _view{i}.setflags(False)
"""


def make_wrapper(op: Op, label: str, frontend: Frontend | None = None) -> Callable[..., Any]:
    """Given a frontend, every call goes to it, whatever the kind of its inputs."""
    caller = Caller(op, label, frontend.run if frontend else None)
    from_frontends: dict[Hashable, Any] = {}

    def ask_frontend(key: Hashable, inputs: Sequence[Any], attrs: Sequence[Any]) -> Any:
        chosen = frontend or frontend_of(inputs[0])
        assert chosen
        return remember(
            from_frontends, key, chosen.shortcut(caller.make_call(inputs, attrs, None)) or False
        )

    helpers = {
        "_op": op,
        "_label": label,
        "_caller": caller,
        "_prepare": lambda key, arrays, attrs: _prepare(caller, key, arrays, attrs),
        "_fingerprint": lambda value: fingerprint(value, MAX_KEY_BYTES),
        "_scope": active_scope.get,
        "_finish": _finish,
        "_new": object.__new__,
        "_types_with_shortcuts": types_with_shortcuts,
        "_from_frontends": from_frontends,
        "_ask_frontend": ask_frontend,
        "_MISSING": MISSING,
    }
    errors = Exception, AttributeError, TypeError, ValueError, RecursionError
    helpers |= {f"_{x.__name__}": x for x in (type, repr, np.ndarray, Tensor, *errors)}
    wrapper = define("call", _source(op.op_def, frontend is None), helpers)
    wrapper.__name__ = wrapper.__qualname__ = op.name
    vars(wrapper)["autograph_info__"] = None  # or tf.function would try to rewrite it
    return wrapper


def _source(op_def: OpDef, is_routed: bool) -> str:
    inputs = [parameter_name(arg.name) for arg in op_def.inputs]
    given = [parameter_name(attr.name) for attr in positional_attrs(op_def)]
    inferred = [parameter_name(attr.name) for attr in inferred_attrs(op_def)]
    attrs, shortcut = _each("{name}, ", given + inferred), ""
    keys = "".join(map(_attr_key, positional_attrs(op_def)))
    nothing_else = " is ".join([*inferred, "name"])
    if is_routed and _may_have_shortcut(op_def):
        shortcut = _SHORTCUT.format(
            unwrap=_each(_UNWRAP, inputs),
            all_arrays=" is ".join(f"_type(_array{i})" for i in range(len(inputs))),
            nothing_else=nothing_else,
            key=_each("_array{i}.dtype, _array{i}.shape, ", inputs) + keys,
            arrays=_each("_array{i}, ", inputs),
            attrs=attrs,
            protect=_each(_PROTECT, inputs),
            views=_each("_view{i}, ", inputs),
        )
    if _may_have_shortcut(op_def):
        shortcut += _FRONTENDS_SHORTCUT.format(
            first=inputs[0],
            nothing_else=nothing_else,
            key=_each("_type({name}), {name}.dtype, {name}.device, ", inputs) + keys,
            inputs=_each("{name}, ", inputs),
            attrs=attrs,
        )
    return _FUNCTION.format(
        positional=_each("{name}=_MISSING, ", inputs + given),
        keywords=_each("{name}=None, ", inferred),
        shortcut=shortcut,
        inputs=_each("{name}, ", inputs),
        attrs=attrs,
    )


def _each(template: str, names: Sequence[str]) -> str:
    return "".join(template.format(i=i, name=name) for i, name in enumerate(names))


def _may_have_shortcut(op_def: OpDef) -> bool:
    has_lists = any(map(op_def.is_list, op_def.inputs))
    return (
        bool(op_def.inputs) and len(op_def.outputs) == 1 and not (has_lists or op_def.deprecation)
    )


def _attr_key(attr: AttrDef) -> str:
    """An expression that tells `1` from `True` and `0.0` from `-0.0`, as `fingerprint` does."""
    name = parameter_name(attr.name)
    if attr.is_list or attr.kind in ("shape", "tensor", "func"):
        return f"{name} is _MISSING or _fingerprint({name}), "
    value = f"{name} or _repr({name})" if attr.kind == "float" else name
    return f"_type({name}), {value}, "


def _prepare(caller: Caller, key: Hashable, arrays: Sequence[Any], attrs: Sequence[Any]) -> Any:
    """Bind and dispatch as any call does, and remember the result. False means no shortcut."""
    op, table = caller.op, caller.op.kernel_table
    types = []
    for array in arrays:
        dtype = dtypes.from_numpy(array.dtype)
        if dtype is None or dtype is dtypes.STRING or not array.dtype.isnative:
            return False  # these need a look at the array itself
        types.append(dtype)
    try:
        binding = caller.make_call(arrays, attrs, None).bind(types)
        shapes = binding.shapes_from(arrays)
        kernel = op.select(binding, CPU, caller.label)
    except OpForgeError:
        return False  # the general route reports it
    try:
        launcher = table.launcher(kernel, binding, CPU)
    except OpForgeError as error:
        raise error.blame(op.name)  # noqa: B904 (it keeps its cause)
    simple = launcher.simple_dtype
    shortcut = simple is not None and (launcher.function, simple, shapes[0].dims, launcher)
    return remember(table.shortcuts, key, shortcut)


def _finish(launcher: Launcher, result: Any, arrays: Sequence[Any]) -> Any:
    """Check in full, and detach, a result that is not plainly right and new."""
    try:
        outputs = launcher.check(result, launcher.binding.shapes_from(arrays))
    except OpForgeError as error:
        raise error.blame(launcher.binding.op_def.name) from None
    return CPU.detach(outputs, arrays)[0]
