"""MatrixBandPart. The other functions of matrices need `linalg`, which is an optional extension."""

from opforge_kernels.array_api.base import ARRAY_API, PLAIN, Array, Namespace, either
from opforge_kernels.array_api.sizes import require
from opforge_ops.matrices import MatrixBandPart


@MatrixBandPart.kernel(**ARRAY_API, T=PLAIN)
def band_part(x: Array, num_lower: Array, num_upper: Array, *, xp: Namespace) -> Array:
    *_, rows, columns = x.shape
    depth = xp.arange(rows)[:, None] - xp.arange(columns)
    for count, distance, size in (int(num_lower), depth, rows), (int(num_upper), -depth, columns):
        if count >= 0:
            require(count == 0 or count <= size, "the band lies within the matrices")
            x = either(xp, distance <= count, x, xp.zeros((), dtype=x.dtype))
    return x
