"""Kernels in C++."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from opforge.data.dtypes import DType
from opforge.defs.attr_def import AttrDef
from opforge.errors import CompileError, RegistrationError
from opforge.native import toolchain
from opforge.native.code import Code, Entry
from opforge.native.signature import ELEMENTS, Parameter, Signature
from opforge.support.location import user_frame
from opforge.support.messages import brief

_NAME = re.compile(r"(::)?[A-Za-z_]\w*(::[A-Za-z_]\w*)*", re.ASCII)
_ATTR_TYPES = {
    "int": "int64_t",
    "float": "double",
    "bool": "bool",
    "string": "std::string_view",
    "list(int)": "opforge::In<int64_t>",
    "list(float)": "opforge::In<double>",
}
_ENTRY = """
extern "C" __attribute__((visibility("default")))
const char *{symbol}(const opforge_word *words, const opforge_place *) {{
  {clearing}return opforge::entry::guarded([=] {{ return ::{function}({arguments}); }});
}}
"""


def cpp(path: str | os.PathLike[str], function: str, *, flags: Iterable[str] = ()) -> Code:
    """A function template in a C++ file, for `.kernel`, `.gradient_kernel` or `.jvp_kernel`.

    The path is relative to the file that calls this. The code is compiled at its first use, with
    `CXX` and these `flags`, in which paths are relative to the C++ file.
    """
    caller = user_frame()[0].f_globals.get("__file__")  # a notebook has none
    source = (Path(caller).parent if caller else Path.cwd()).joinpath(path).absolute()
    if not source.is_file():
        raise RegistrationError(f"there is no C++ file {brief(str(source))}")
    if not (isinstance(function, str) and _NAME.fullmatch(function)):
        raise RegistrationError(f"{brief(function)} is not the name of a C++ function")
    words = () if isinstance(flags, str) else tuple(flags)
    if isinstance(flags, str) or not all(isinstance(word, str) for word in words):
        raise RegistrationError(f"flags is a list of strings, such as ['-O2'], not {brief(flags)}")
    if others := [word for word in words if word.endswith((".c", ".cc", ".cpp", ".cxx"))]:
        raise RegistrationError(
            f"{brief(others[0])} is no flag. #include it, or compile it and name the object file"
        )
    return Cpp(source, function.removeprefix("::"), words)


class Cpp(Code):
    library = "cpp"

    def __init__(self, path: Path, function: str, flags: tuple[str, ...]) -> None:
        self.path, self.__name__, self.flags = path, function, flags
        self._compiled_from: bytes | None = None

    @property
    def link_flags(self) -> Sequence[str]:  # type: ignore[override]
        """The linker may serve files in several folders, so these paths are made absolute."""
        folder = self.path.parent
        paths = (f"-L{folder / x[2:]}" if x[:2] == "-L" and x[2:] else x for x in self.flags)
        return [x if x[:1] == "-" or not (folder / x).exists() else str(folder / x) for x in paths]

    @property
    def unit(self) -> Hashable:
        return str(self.path), self.flags

    def obstacle(self, types: Sequence[DType]) -> str:
        return toolchain.absence()

    def compile(self, entries: Sequence[Entry]) -> bytes:
        source = "".join(map(_entry_source, entries))
        headers = "#include <complex>\n" * ("std::complex" in source) + '#include "entry.h"\n'
        # As a flag, the path needs no quoting. Optimising at link time would undo `isolated`.
        flags = [*self.flags, "-fno-lto", "-include", str(self.path)]
        text = self.path.read_bytes()
        if self._compiled_from not in (None, text):  # or two dtypes would run different code
            raise CompileError(
                f"{self.path} has changed since the kernel first ran. Register the kernel again"
            )
        try:
            code = toolchain.object_file(headers + source, flags, self.path.parent)
        except CompileError as error:
            expected = dict.fromkeys(_declaration(x.code.__name__, x.signature) for x in entries)
            raise CompileError(
                "\n".join([str(error), "The declaration expects", *expected])
            ) from None
        self._compiled_from = text
        return code

    def load(self, entry: Entry) -> int:
        loaded = toolchain.load(toolchain.library([entry.object_file], self.link_flags))
        return ctypes.cast(loaded[entry.symbol], ctypes.c_void_p).value or 0

    def __repr__(self) -> str:
        return f"of.cpp({str(self.path)!r}, {self.__name__!r})"


def _declaration(function: str, signature: Signature) -> str:
    names = [attr.name for attr in signature.type_attrs]
    parameters = [f"{_view(x, {n: n for n in names})} {x.arg.name}" for x in signature.tensors]
    for attr in signature.attrs:
        type_ = _ATTR_TYPES[attr.type]
        parameters.append(f"{f'std::optional<{type_}>' if attr.is_optional else type_} {attr.name}")
    template = f"    template <typename {', typename '.join(names)}>\n" if names else ""
    return f"{template}    void {function}({', '.join(parameters)});"


def _entry_source(entry: Entry) -> str:
    signature = entry.signature
    types = {x.name: ELEMENTS[t] for x, t in zip(signature.type_attrs, entry.types, strict=True)}
    arguments = [f"{_view(x, types)}(words[{x.word}].view)" for x in signature.tensors]
    arguments += [_attr(x, i) for i, x in enumerate(signature.attrs, signature.first_attr_word)]
    return _ENTRY.format(
        symbol=entry.symbol,
        clearing="".join(
            f"opforge::entry::clear<{_element(x, types)}>(words[{x.word}]);\n  "
            for x in signature.cleared
        ),
        function=entry.code.__name__ + (f"<{', '.join(types.values())}>" if types else ""),
        arguments=", ".join(arguments),
    )


def _element(parameter: Parameter, types: Mapping[str, str]) -> str:
    declared = parameter.arg.type
    return types[declared] if isinstance(declared, str) else ELEMENTS[declared]


def _view(parameter: Parameter, types: Mapping[str, str]) -> str:
    return f"opforge::{'Out' if parameter.is_written else 'In'}<{_element(parameter, types)}>"


def _attr(attr: AttrDef, word: int) -> str:
    reader = "optional_attr" if attr.is_optional else "attr"
    return f"opforge::entry::{reader}<{_ATTR_TYPES[attr.type]}>(words[{word}])"
