"""What a file holds, as far as that can be told without its ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from opforge.data.dtypes import DType
from opforge.formats.missing import MissingOp


class Terminal(NamedTuple):
    """An input or an output of a graph."""

    name: str
    description: str
    """Its dtype and shape where the file gives them, such as `float32[?, 3]`, or else its op."""


class Summary(NamedTuple):
    format: str
    """With the versions that the file records."""
    inputs: Sequence[Terminal]
    outputs: Sequence[Terminal]
    op_counts: Mapping[str, int]
    missing: Sequence[MissingOp]
    dtype_of: Callable[[str], DType | None] = lambda name: None
    """The dtype of a named value, if the file shows it."""
    other_files: Callable[[], Sequence[Path]] = lambda: ()
    """Those that hold a part of its tensors."""
