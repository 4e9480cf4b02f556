"""Kernels written against the array API standard, for any device whose library follows it.

Each takes the library as its first argument. Axes and sizes arrive as ndarrays, on the host.
"""

# ruff: noqa: F401 (importing a family enters its kernels in the table)
from opforge_kernels.array_api import arrays, convolution, elementwise, linalg, reductions
from opforge_kernels.array_api.table import BORROWED, ENTRIES, Library
from opforge_kernels.numpy.pointwise import BASELINE


def register(device: str, xp: Library) -> None:
    """Give a device the shared kernels. A user's own, at the default priority, outrank them."""
    for entry in ENTRIES:
        entry.op.kernel(entry.on(xp), device=device, priority=BASELINE, **entry.options)
    for op, function, options in BORROWED:
        op.kernel(function, device=device, priority=BASELINE, **options)
