"""Products of dynamically quantised rows with a constant matrix of integers."""

import numpy as np

from opforge_kernels.fast import arrays, jobs, output
from opforge_kernels.fast.arrays import pieces, round_up
from opforge_kernels.fast.base import MANY_ELEMENTS, MANY_PRODUCTS, FusedKernel, Prepared
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.fast.native.pool import THREADS
from opforge_kernels.fast.quantised_jobs import ROWS, RUN, IntegerProduct, Quantise
from opforge_kernels.numpy import quantised
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.quantised import QuantisedMatMul


def _pack(weights: Array) -> Array:
    depth, columns = weights.shape
    padded = np.pad(weights, [(0, depth % 2), (0, -columns % jobs.LANES)])
    pairs = padded.reshape(-1, 2, padded.shape[1] // jobs.LANES, jobs.LANES).transpose(2, 0, 3, 1)
    panels: Array = arrays.empty(pairs.shape[:3]).view(np.int16).reshape(pairs.shape)
    panels[...] = pairs
    return panels


@QuantisedMatMul.kernel(priority=BASELINE + 1)
class TunedQuantisedMatMul(FusedKernel):
    op, baseline = QuantisedMatMul, quantised.mat_mul
    _panels: Array | None = None

    def is_small(self, x: Array, addends: list[Array]) -> bool:
        """Fewer products are enough than with floats, since NumPy must convert the weights."""
        depth, columns = self.attrs["weights"].shape
        return not x.size or max(x.size, 16 * depth) * columns < MANY_PRODUCTS // 8

    def prepare(self, x: Array, *addends: Array) -> Prepared | None:
        weights = self.attrs["weights"]
        depth, columns = weights.shape
        rows, shape = x.size // depth, (*x.shape[:-1], columns)
        if not output.fit(addends, shape):
            return None
        if self._panels is None:
            self._panels = _pack(weights)
        width = round_up(depth, RUN)
        share = round_up(pieces(rows, min(pieces(x.size, MANY_ELEMENTS), THREADS)), ROWS)
        shares = pieces(rows, share)
        rounding = Quantise("x", rows, depth, share, "extremes", "integers", width, "scale")
        find_extremes = Launch("quantised.find_extremes", rounding, shares)
        quantise = Launch("quantised.quantise", rounding, shares)
        blocks = max(pieces(rows, jobs.MAX_BLOCK), pieces(2 * THREADS, len(self._panels)))
        block = round_up(pieces(rows, blocks), ROWS)
        job = IntegerProduct(
            integers="integers",
            rows=rows,
            depth=round_up(depth, 2),
            width=width,
            block=block,
            panels=self._panels,
            scale="scale",
            scales=arrays.dense(self.attrs["scales"]),
            output=output.describe(columns, addends, self.attrs),
        )
        multiply = Launch("quantised.product", job, pieces(rows, block) * len(self._panels))

        def launch(x: Array, addend: Array | None, y: Array) -> None:
            extremes, scale = arrays.scratch(2 * shares), arrays.scratch(1)
            integers = arrays.scratch(round_up(rows, ROWS) * width // 2)  # two to each float
            find_extremes(x=x, extremes=extremes, integers=integers, scale=scale)
            quantise(x=x, extremes=extremes, integers=integers, scale=scale)
            multiply(integers=integers, scale=scale, addend=addend, y=y)

        return output.filled_by(launch, shape, dense=True)
