"""Products with a constant matrix. Those of two computed matrices are left to BLAS."""

import numpy as np

from opforge_kernels.fast import arrays, jobs, output
from opforge_kernels.fast.arrays import pieces
from opforge_kernels.fast.base import MANY_PRODUCTS, TUNED, FusedKernel, Prepared
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.fast.native.pool import THREADS
from opforge_kernels.numpy import fused
from opforge_kernels.numpy.pointwise import Array
from opforge_ops.fused import FusedMatMul

_ROWS_PER_READ = 16
"""Reading the weights from memory takes as long as multiplying them by this many rows."""


def is_worthwhile(rows: int, weights: Array) -> bool:
    return rows > 0 and max(rows, _ROWS_PER_READ) * weights.size >= MANY_PRODUCTS


def pack(matrix: Array) -> Array:
    rows, columns = matrix.shape
    panels = arrays.empty([pieces(columns, jobs.PANEL), rows, jobs.PANEL])
    Launch("products.pack", jobs.Pack(arrays.dense(matrix), rows, columns, panels), len(panels))()
    return panels


def product(x: Array, patches: jobs.Patches, rows: int, panels: Array, end: jobs.Output) -> Launch:
    blocks = max(pieces(rows, jobs.MAX_BLOCK), pieces(2 * THREADS, len(panels)))
    block = arrays.round_up(pieces(rows, blocks), jobs.TILE_MULTIPLE)
    # The threads divide the larger operand between them, and each reads all of the other.
    job = jobs.Product(patches, rows, block, panels, panels.size > x.size, end)
    return Launch("products.product", job, pieces(rows, block) * len(panels))


@FusedMatMul.kernel(**TUNED)
class TunedMatMul(FusedKernel):
    op, baseline = FusedMatMul, fused.mat_mul
    _panels: Array | None = None

    def is_small(self, x: Array, addends: list[Array]) -> bool:
        depth, columns = self.attrs["weights"].shape
        return not x.size or max(x.size, _ROWS_PER_READ * depth) * columns < MANY_PRODUCTS

    def prepare(self, x: Array, *addends: Array) -> Prepared | None:
        weights = self.attrs["weights"]
        depth, columns = weights.shape
        rows, shape = x.size // depth, (*x.shape[:-1], columns)
        if not output.fit(addends, shape):
            return None
        if self._panels is None:
            self._panels = pack(weights)
        grid = jobs.Strided("x", 0, 0, depth, 1)
        patches = jobs.Patches(grid, 1, rows, np.zeros(1, np.int64), 1, depth)
        end = output.describe(columns, addends, self.attrs)
        return output.filled_by(product(x, patches, rows, self._panels, end), shape, dense=True)
