"""What a kernel tells a native loop. Sizes and steps count elements, not bytes.

A field of `Floats` or `Ints` is a pointer in a loop. A kernel gives it an array, or None, or the
name under which an array will be passed to each launch.
"""

from typing import Annotated, Any, NamedTuple, TypeAlias

from opforge_ops.windows import Slide

Floats: TypeAlias = Annotated[Any, "float32"]
Ints: TypeAlias = Annotated[Any, "int64"]

LANES = 16
"""The floats in a vector. LLVM splits one over as many registers as the CPU needs."""
PANEL = 2 * LANES
"""A packed matrix is cut into panels of this many columns, each stored row after row."""
MAX_BLOCK = 192
"""The most rows of a product that one task takes."""
TILE_MULTIPLE = 24
"""A number of rows that fills whole register tiles on any CPU."""
MAX_TERMS = 128
"""The most terms in a plain float32 sum, which is then off by under 128 * 2**-24, or 8e-6."""
MAX_TAPS = MAX_TERMS
"""The largest window of a depthwise convolution or a pool."""
POINTS = 36
"""The products that Winograd's method takes for a tile."""
NOISE, SIGNAL, MATRICES = POINTS, POINTS + 1, POINTS + 2
"""Its guard takes two more, whose matrices follow those of the points."""
FAINTEST = 2.0**-62
"""The guard rounds a smaller square up to this, so that the product of two cannot underflow."""

ACTIVATIONS = ("None", "Relu", "Relu6", "Gelu", "Swish")


class Strided(NamedTuple):
    """An array of four axes, in any layout."""

    data: Floats
    step0: int
    step1: int
    step2: int
    step3: int


class Output(NamedTuple):
    """Dense rows that are to hold `activation(sums + bias + addend)`."""

    data: Floats
    columns: int
    bias: Floats
    addend: Floats
    activation: int


class Pack(NamedTuple):
    """Cut a dense matrix into panels. A task is a panel."""

    matrix: Floats
    rows: int
    columns: int
    panels: Floats


class Pad(NamedTuple):
    """Copy images into the middle of larger, dense ones. A task is a row of those."""

    images: Strided
    channels: int
    down: Slide
    across: Slide
    padded: Floats
    height: int
    width: int


class Patches(NamedTuple):
    """The rows of a matrix, left where they lie in a batch of images.

    There is one for each point of a grid. It is made of `runs` runs of `run` floats, which start
    at `offsets` from the point.
    """

    grid: Strided
    height: int
    width: int
    offsets: Ints
    runs: int
    run: int


class Product(NamedTuple):
    """Multiply patches by a packed matrix. A task is a block of rows by a panel."""

    patches: Patches
    rows: int
    block: int
    panels: Floats
    panel_by_panel: int
    """Whether tasks that follow each other share their panel, or else their block."""
    output: Output


class WinogradFilter(NamedTuple):
    """Transform a 3x3 filter into a matrix for each point. A task is a panel of each."""

    filter: Floats
    inputs: int
    outputs: int
    panels: Floats


class Winograd(NamedTuple):
    """Convolve in tiles of 4x4 pixels. A task is a block of tiles by a group of panels."""

    images: Floats
    channels: int
    down: Slide
    across: Slide
    tiles: int
    block: int
    group: int
    panels: Floats
    output: Output
    scratch: Floats
    scratch_size: int
    """Each thread's share, with a vector to spare for alignment."""
    unsound: Ints
    """For each panel and each tile, set to 1 if the results are not to be trusted."""


class Mend(NamedTuple):
    """Do parts of a convolution again, as direct sums. A task is a tile by a panel."""

    convolution: Winograd
    panels: Floats
    """The filter as it is packed for a `Product`."""
    parts: Ints
    """For each task, its position in `unsound`."""


class Windows(NamedTuple):
    """Combine the pixels of each window, channel by channel. A task is a row of the output."""

    images: Floats
    down: Slide
    across: Slide
    padding: Floats
    """The pixel that lies all round the images."""
    filter: Floats
    output: Output


class Softmax(NamedTuple):
    """A task is a block of rows."""

    x: Floats
    rows: int
    columns: int
    block: int
    y: Floats
    logarithm: int


class LayerNorm(NamedTuple):
    """A task is a block of rows."""

    x: Floats
    rows: int
    columns: int
    block: int
    y: Floats
    scale: Floats
    offset: Floats
    epsilon: float


class Attention(NamedTuple):
    """A task is a block of the queries of one head."""

    queries: Strided
    keys: Strided
    values: Strided
    mask: Strided
    y: Strided
    heads: int
    rows: int
    block: int
    depth: int
    length: int
    width: int
    scale: float
    zeroes_nan: int
    scratch: Floats
    scratch_size: int


class Chain(NamedTuple):
    """Run a program on every element. A task is a piece of the dense output."""

    addresses: Ints
    layout: Ints
    """For each of `rank` axes, from the last: its size, then each input's step along it."""
    rank: int
    constants: Floats
    y: Floats
    size: int
    piece: int
    streams: int
    """Whether to write past the caches."""
