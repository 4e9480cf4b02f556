"""The jobs of a product on integers, in the manner of `jobs`."""

from typing import Annotated, Any, NamedTuple, TypeAlias

from opforge_kernels.fast.jobs import Floats, Output

Shorts: TypeAlias = Annotated[Any, "int16"]

ROWS = 6
"""The rows of a register tile, which is one vector wide."""
RUN = 128
"""A tile's rows lie interleaved in runs of this many integers, so one pointer reads them all."""


class Quantise(NamedTuple):
    """Round dense rows as DynamicQuantizeLinear does, less the zero point. A task is a block.

    One loop finds each block's extremes, and then another rounds.
    """

    x: Floats
    rows: int
    depth: int
    block: int
    extremes: Floats
    """The least and the greatest of each block."""
    integers: Shorts
    """With room for whole tiles."""
    width: int
    """The depth, rounded up to whole runs."""
    scale: Floats


class IntegerProduct(NamedTuple):
    """Multiply rows of integers by packed ones, and scale the sums. A task is a block by a panel.

    A panel is one vector of columns. For each pair of rows, it holds each column's two integers.
    """

    integers: Shorts
    rows: int
    depth: int
    """Rounded up to an even number."""
    width: int
    block: int
    panels: Shorts
    scale: Floats
    scales: Floats
    output: Output
