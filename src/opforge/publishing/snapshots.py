"""The file that records a set of declarations, to compare a later release with."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from opforge.defs.op_def import OpDef
from opforge.defs.patterns import Arithmetic
from opforge.errors import FormatError
from opforge.publishing.dims import dims_in, extremes_in
from opforge.support.messages import brief

FORMAT = "opforge-snapshot"
VERSION = 2
"""Raise this when an earlier release would misread what is written. Keep reading all before."""


def dump_snapshot(op_defs: Iterable[OpDef]) -> str:
    """Sorted and without docs, so that the file changes only when an interface does."""
    ordered = [op_def for _, op_def in sorted(by_name(op_defs).items())]
    version = max(map(_least_version, ordered), default=1)
    ops = [op_def.without_docs().to_dict() for op_def in ordered]
    return json.dumps({"format": FORMAT, "version": version, "ops": ops}, indent=2) + "\n"


def _least_version(op_def: OpDef) -> int:
    """A file has the lowest version that can hold its ops, so that earlier releases read it."""
    is_new = (
        any(attr.is_optional for attr in op_def.attrs)
        or any(arg.is_optional for arg in op_def.inputs)
        or any(isinstance(dim, Arithmetic) for dim in dims_in(op_def.inputs))
        or extremes_in(op_def.outputs)
        or op_def.data_sizes
        or op_def.residuals
        or op_def.saves is not None
        or op_def.linear
        or op_def.has_surrogate_gradient
        or any(arg.name in op_def.not_differentiable for arg in op_def.outputs)
    )
    return 2 if is_new else 1


def load_snapshot(content: bytes) -> dict[str, OpDef]:
    try:
        data = json.loads(content)  # from bytes, it reads a byte order mark and UTF-16 too
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON: {error}") from None
    _check_header(data)
    if not isinstance(data.get("ops"), list):
        raise FormatError('it has no list under "ops"')
    return by_name(map(OpDef.from_dict, data["ops"]))


def by_name(op_defs: Iterable[OpDef]) -> dict[str, OpDef]:
    found: dict[str, OpDef] = {}
    for op_def in op_defs:
        if op_def.name in found:
            raise FormatError(f"two ops are called {op_def.name}, but a snapshot can hold only one")
        found[op_def.name] = op_def
    return found


def _check_header(data: Any) -> None:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(f'it lacks "format": "{FORMAT}", so `opforge snapshot` did not write it')
    version = data.get("version")
    if type(version) is not int or version < 1:
        raise FormatError(f"its version is {brief(version)}, but must be a number from 1 up")
    if version > VERSION:
        raise FormatError(
            f"it is of version {brief(version)}, but this release reads up to version {VERSION}. "
            "Upgrade opforge"
        )
