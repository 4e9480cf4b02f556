"""The job of a recurrent layer, in the manner of `jobs`."""

from typing import NamedTuple

from opforge_kernels.fast.jobs import Floats, Ints

MAX_BLOCK = 24
"""The most sequences that one task takes."""


class Recur(NamedTuple):
    """Take steps. A task is a block of sequences by a group of panels of their units.

    A step reads all the units that the last one wrote, so a block's groups keep pace.
    """

    sums: Floats
    lengths: Ints
    steps: int
    batch: int
    units: int
    gates: int
    """Their number tells the kind of cell."""
    reverse: int
    panels: Floats
    """For each panel of units, a panel of each gate's weights."""
    state_bias: Floats
    states: Floats
    """`h` after an even number of steps, `h` after an odd number, and `c`."""
    y: Floats
    block: int
    groups: int
    claims: Ints
    """For each task and step, set to 1 by the thread that takes it."""
    done: Ints
    """For each block, a line that counts the steps that its groups have taken between them."""
    stop: Ints
    """The step before which this launch ends."""
