"""The kernels of the device `cuda`. opforge imports this when that device is first used."""

import cupy
from cupyx.scipy import special

from opforge_kernels import array_api
from opforge_kernels.array_api.table import FLOATS, Array
from opforge_kernels.numpy.pointwise import BASELINE
from opforge_ops.elementwise import Erf, Erfc

array_api.register("cuda", cupy)


# The array API has no error function. CuPy's gives doubles for half floats.
@Erf.kernel(device="cuda", priority=BASELINE, T=FLOATS)
def erf(x: Array) -> Array:
    return special.erf(x).astype(x.dtype, copy=False)


@Erfc.kernel(device="cuda", priority=BASELINE, T=FLOATS)
def erfc(x: Array) -> Array:
    return special.erfc(x).astype(x.dtype, copy=False)
