"""A non-uniform Fourier transform. It is linear, so two kernels give every mode and order."""

import numpy as np

import opforge as of

Nufft = (
    of.register_op("Nufft")
    .attr("T: {complex64, complex128}")
    .attr("R: {float, double}")
    .input("modes: T[n]", doc="The amplitudes of the frequencies from `-(n // 2)` upwards.")
    .input("points: R[m]", doc="In radians.")
    .output("values: T[m]")
    .linear("modes")
    .not_differentiable("points")
    .saves("points")
    .doc("The Fourier series with these modes, at points that need not be evenly spaced.")
)


def waves(points, n):
    """The sums are direct. A fast library, such as FINUFFT, would take its place in the kernels."""
    return np.exp(1j * np.outer(points, np.arange(n) - n // 2))


@Nufft.kernel
def forward(modes, points):
    return (waves(points, len(modes)) @ modes).astype(modes.dtype)


@Nufft.gradient_kernel
def adjoint(ctx, d_values):
    modes, points = ctx.inputs  # the modes are not saved, but their shape is known
    return (waves(points, len(modes)).conj().T @ d_values).astype(d_values.dtype), None


if __name__ == "__main__":
    cosine, points = np.array([0.5, 0, 0.5], complex), np.array([0.0, 1.0, 2.5])
    print(Nufft(cosine, points).real.round(4))
    print(of.check_op(Nufft))
