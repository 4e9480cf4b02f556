"""All that opforge knows of numba's insides: its calling convention, its values and its runtime."""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import re
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, environment
from numba.core.registry import cpu_target
from numba.core.typing.templates import builtin_registry
from numba.cpython.unicode import _codepoint_to_kind, _empty_string, _set_code_point
from numba.extending import register_jitable

variable, counting, fill = cgutils.alloca_once_value, cgutils.for_range, cgutils.memset

# A copy, since what numba's own context caches would pass to all that it compiles later.
_context = cpu_target.target_context.subtarget(enable_nrt=True)
_TEXT = cgutils.voidptr_t
_kept: list[Any] = []
"""Dispatchers. Loaded code may hold the addresses of their globals, for good."""


def jit(function: FunctionType, options: Mapping[str, Any]) -> Any:
    """A dispatcher that only compiled code can call."""
    usual = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**usual | dict(options))(function)


def options_of(jitted: Any) -> dict[str, Any]:
    """Less `parallel`, since numba's threads are not safe under other threads and under fork."""
    options = {k: v for k, v in jitted.targetoptions.items() if k not in ("nopython", "parallel")}
    return options | {"locals": dict(jitted.locals)}


def takes_any_types(jitted: Any) -> bool:
    """One that was given signatures converts its arguments to them."""
    return bool(jitted._can_compile) and not jitted.targetoptions.get("forceobj")


def is_extended() -> bool:
    """Whether `numba.extending` has changed what a method or a function of NumPy means."""
    for template in (*builtin_registry.functions, *builtin_registry.attributes):
        code = getattr(getattr(template, "_overload_func", None), "__code__", None)
        if code and not code.co_filename.startswith(numba.__path__[0] + os.sep):
            return True
    return False


class Function:
    """A dispatcher's code for these types."""

    def __init__(self, jitted: Any, kinds: Sequence[Any]) -> None:
        jitted.compile(kinds := tuple(kinds))
        self._result = jitted.overloads[kinds]
        self._jitted = jitted
        self.returns_nothing: bool = self._result.signature.return_type == types.none

    def call(self, builder: Any, values: Sequence[Any]) -> Any:
        """If it raises, the calling function returns the message. See `give_exceptions_text`."""
        callee = _context.declare_function(builder.module, self._result.fndesc)
        signature = self._result.signature
        status, value = _context.call_conv.call_function(
            builder, callee, signature.return_type, signature.args, values
        )
        with builder.if_then(status.is_error, likely=False):
            with builder.if_then(builder.not_(status.is_user_exc)):
                builder.ret(c_string(builder, "an exception in Python"))
            builder.ret(_message(builder, status.excinfoptr))
        return value

    def link_into(self, module: Any) -> None:
        code = llvm.parse_assembly(self._result.library.get_llvm_str())
        module.triple, module.data_layout = code.triple, code.data_layout
        for function in code.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "weak_odr"  # two cases may share a helper
        module.link_in(code)
        # Code that makes Python objects finds its module's through one of these.
        found = {x.name: environment.lookup_environment(x.name) for x in module.global_variables}
        _kept.append(self._jitted)
        _replace(
            module,
            {
                name: f'@"{name}" = weak global ptr inttoptr (i64 {id(found)} to ptr)'
                for name, found in found.items()
                if found
            },
        )


# Values


def nothing(kind: Any) -> Any:
    """The value of a type that has only one."""
    return _context.get_constant_null(kind)


def optional(builder: Any, kind: Any, value: Any) -> Any:
    if value is None:
        return _context.get_constant_null(kind)
    return _context.make_optional_value(builder, kind.type, value)


def dense_array(builder: Any, kind: Any, data: Any, sizes: Sequence[Any]) -> Any:
    array = _context.make_array(kind)(_context, builder)
    strides = [cgutils.intp_t(_context.get_abi_sizeof(_context.get_data_type(kind.dtype)))]
    for size in reversed(sizes):
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.bitcast(data, array.data.type)
    _context.populate_array(
        array, data=data, shape=sizes, strides=strides[1:], itemsize=strides[-1], meminfo=None
    )
    return array._getvalue()


def c_string(builder: Any, text: str) -> Any:
    return _context.insert_const_string(builder.module, text)


def release(builder: Any, kind: Any, value: Any) -> None:
    _context.nrt.decref(builder, kind, value)


@functools.cache
def decoder(bytes_: Any) -> Function:
    """From an array of UTF-8 to a string."""
    return Function(jit(_decoded, {}), [bytes_])  # type: ignore[arg-type]


def _decoded(data: Any) -> Any:
    length = widest = at = 0
    while at < len(data):
        code, at = _code_point(data, at)
        length, widest = length + 1, max(widest, code)
    text, at = _empty_string(_codepoint_to_kind(widest), length, widest < 0x80), 0
    for index in range(length):
        code, at = _code_point(data, at)
        _set_code_point(text, index, numba.uint32(code))
    return text


@register_jitable
def _code_point(data: Any, at: int) -> tuple[int, int]:
    """And where the next begins. A stray byte becomes a surrogate, as with "surrogateescape"."""
    lead = numba.int64(data[at])
    if lead < 0x80:
        return lead, at + 1
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    code, end = lead & (0x7F >> size), at + 1
    while end < min(at + size, len(data)) and data[end] & 0xC0 == 0x80:
        code, end = code << 6 | data[end] & 0x3F, end + 1
    is_whole = 0xC2 <= lead <= 0xF4 and end == at + size and code <= 0x10FFFF
    return (code, end) if is_whole else (0xDC00 + lead, at + 1)


# Exceptions. Each `raise` has a pickle of its class and constant arguments. One with other
# arguments has those too, and a function that makes Python objects of them.

_PICKLE, _UNWRAPPER = ".const.pickledata.", "__excinfo_unwrap_args"
_ASCII_OR_NULL = """
define ptr @"{name}"(ptr %string) {{
  %data = load ptr, ptr %string
  %field = getelementptr {{ptr, i64, i32, i32}}, ptr %string, i32 0, i32 3
  %flag = load i32, ptr %field
  %is_ascii = icmp ne i32 %flag, 0
  %text = select i1 %is_ascii, ptr %data, ptr null
  ret ptr %text
}}"""
_NULL = 'define ptr @"{name}"(ptr %arguments) {{ ret ptr null }}'


def give_exceptions_text(module: Any) -> None:
    """Put a C string in the place of each pickle, and have each such function give one or null."""
    definitions = {}
    for value in module.global_variables:
        if value.name.startswith(_PICKLE) and (message := _text_of(value)):
            text = cgutils.make_bytearray(message.encode(errors="replace") + b"\0")
            definitions[value.name] = f'@"{value.name}" = constant {text}'
    one_string = ir.LiteralStructType([_context.get_value_type(types.unicode_type)])
    digest = hashlib.sha1(str((one_string, (types.unicode_type,))).encode()).hexdigest()
    for name in [x.name for x in module.functions if x.name.startswith(_UNWRAPPER)]:
        definitions[name] = (_ASCII_OR_NULL if digest in name else _NULL).format(name=name)
    _replace(module, definitions)


def _text_of(constant: Any) -> str:
    if ".sha1" in constant.name or not (literal := re.search(r' c"(.*?)"', str(constant))):
        return ""
    escape = re.compile(rb"\\(\\|..)")
    data = escape.sub(
        lambda x: x[1] if x[1] == b"\\" else bytes.fromhex(x[1].decode()), literal[1].encode()
    )
    match pickle.loads(data):
        case (type() as cls, tuple(arguments), _) if issubclass(cls, BaseException):
            parts = ["..." if isinstance(x, ir.Value) else str(x) for x in arguments]
            return ", ".join(parts) if set(parts) - {"...", ""} else cls.__name__
    return ""


def _message(builder: Any, exception: Any) -> Any:
    info = builder.load(exception)
    text = variable(builder, builder.extract_value(info, callconv.PICKLE_BUF_IDX))
    has_arguments = cgutils.is_true(builder, builder.extract_value(info, callconv.ALLOC_FLAG_IDX))
    with builder.if_then(has_arguments):
        unwrapper = builder.extract_value(info, callconv.UNWRAP_FUNC_IDX)
        unwrapper = builder.bitcast(unwrapper, ir.FunctionType(_TEXT, [_TEXT]).as_pointer())
        made = builder.call(unwrapper, [builder.extract_value(info, callconv.HASH_BUF_IDX)])
        with builder.if_then(cgutils.is_not_null(builder, made)):
            builder.store(made, text)
    return builder.load(text)


def _replace(module: Any, definitions: Mapping[str, str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if value.name in definitions:
            value.linkage = "linkonce_any"  # which yields to any other
    module.link_in(llvm.parse_assembly("\n".join(definitions.values())))
