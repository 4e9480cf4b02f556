"""Cuts an LLVM module from numba down to what its entries use. It needs llvmlite."""

from collections.abc import Collection
from typing import Any

import llvmlite.binding as llvm

from opforge.native import target

ADDRESS = "numba.dynamic.globals."
"""It begins the name of a variable that holds an address in this process."""


def prune(module: Any, entries: Collection[str]) -> list[str]:
    """Hide all but the entries, drop what they never reach, and name what they still need."""
    for value in _values(module):
        if not (value.name in entries or _is_needed(value) or value.name.startswith("llvm.")):
            # numba's names are unique only within one process. Even an internal one would be
            # taken by LLVM's loader for what a later file needs under that name.
            value.linkage = "private"
    # These find where a loop never raises, and drop the code that would tell Python if it did.
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    options = llvm.create_pipeline_tuning_options()
    passes.run(module, llvm.create_pass_builder(target.machine(), options))
    return [x.name for x in _values(module) if _is_needed(x) and not x.name.startswith("llvm.")]


def _values(module: Any) -> list[Any]:
    return [*module.functions, *module.global_variables]


def _is_needed(value: Any) -> bool:
    return bool(value.is_declaration or value.name.startswith(ADDRESS))
