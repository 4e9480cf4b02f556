"""The CPU that code is made for: this one, unless numba's variables name another."""

import os
from typing import Any

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on some systems, and then goes by the CPU's name
        return ""


LLVM_VERSION: tuple[int, ...] = llvm.llvm_version_info
TRIPLE: str = llvm.get_process_triple()
_NAMED = os.environ.get("NUMBA_CPU_NAME")
CPU: str = _NAMED or llvm.get_host_cpu_name()
FEATURES: str = os.environ.get("NUMBA_CPU_FEATURES", "" if _NAMED else _host_features())


def machine() -> Any:
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        CPU,
        FEATURES,
        opt=3,
        reloc="static" if TRIPLE.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )


_engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())


def link(code: bytes, symbol: str) -> int:
    """Load an object file for good, and give the address of a function in it."""
    _engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine.finalize_object()
    return int(_engine.get_function_address(symbol))
