"""Loads code for this CPU, unless numba's variables name another. It needs llvmlite."""

import os
from typing import Any

import llvmlite.binding as llvm

from opforge.support.forks import new_lock

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.check_jit_execution()  # some systems forbid it


def _host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot tell on some systems, and then goes by the CPU's name
        return ""


def _features(named: str | None) -> str:
    """Those that are asked for, less any that would be illegal instructions here."""
    host = _host_features()
    lacking = [feature for feature in host.split(",") if feature.startswith("-")]
    asked = os.environ.get("NUMBA_CPU_FEATURES", "" if named else host).split(",")
    kept = [feature for feature in asked if feature and f"-{feature[1:]}" not in lacking]
    # Any other name implies features. This one's code stays fit to share between machines.
    return ",".join(kept if named == "generic" else kept + lacking)


TRIPLE: str = llvm.get_process_triple()
_NAMED = os.environ.get("NUMBA_CPU_NAME")
CPU: str = _NAMED or llvm.get_host_cpu_name()
FEATURES: str = _features(_NAMED)
FACTS = TRIPLE, CPU, FEATURES, llvm.llvm_version_info
"""What the code depends on, besides its source."""


def machine(cpu: str = CPU, features: str = FEATURES) -> Any:
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu,
        features,
        opt=3,
        reloc="static" if TRIPLE.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )


def portable_machine() -> Any:
    """For code that goes into a shared library, and may run on any CPU of this architecture."""
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        "generic", "", opt=3, reloc="pic", codemodel="small"
    )


# It only links, so it is not told the CPU: LLVM ends the process on a name that it does not know.
_engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine("", ""))
_lock = new_lock()


def link(code: bytes, symbol: str) -> int:
    """Load an object file for good, and give the address of a function in it.

    Files that differ must have different symbols.
    """
    with _lock:
        if not _engine.get_function_address(symbol):
            _engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine.finalize_object()
        return int(_engine.get_function_address(symbol))
