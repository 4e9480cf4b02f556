"""The kernels that a device can have, and a framework's compiler cannot."""

from opforge_kernels.array_api.base import PLAIN, Array, Namespace
from opforge_kernels.numpy.arrays import measuring as on_host
from opforge_kernels.numpy.pointwise import BASELINE
from opforge_ops.arrays import measuring, selecting


def register(device: str, xp: Namespace) -> None:
    """Give a device GatherV2, and have Shape, Size and Rank leave their results on the host.

    Every device has the other array API kernels without this call.
    """
    options = {"device": device, "priority": BASELINE}
    measuring.Shape.kernel(on_host.shape, **options, host_outputs=True)
    measuring.Size.kernel(on_host.size, **options, host_outputs=True)
    measuring.Rank.kernel(on_host.rank, **options, host_outputs=True)

    @selecting.GatherV2.kernel(**options, Tparams=PLAIN, batch_dims=0)
    def gather(params: Array, indices: Array, axis: Array) -> Array:
        along = axis.item() % params.ndim
        size, flat = params.shape[along], xp.astype(xp.reshape(indices, (indices.size,)), xp.int64)
        # This waits for the device, but CuPy would wrap a stray index round without a word.
        if xp.any((flat < 0) | (flat >= size)):
            stray = int(xp.min(flat)) if xp.min(flat) < 0 else int(xp.max(flat))
            raise IndexError(f"index {stray} is outside [0, {size}), the range of axis {along}")
        shape = params.shape[:along] + indices.shape + params.shape[along + 1 :]
        return xp.reshape(xp.take(params, flat, axis=along), shape)
