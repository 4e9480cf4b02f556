"""Each output must be right beside its own terms, however loud its neighbours are."""

from unittest import mock

import numpy as np
import pytest

from opforge_kernels.fast import winograd
from opforge_kernels.numpy import convolution, fused
from opforge_ops.fused import FusedConv2D
from tuned_kernels import compare, fenced, natively, normal

TOLERANCE = 1e-4
LOUDNESSES = [*np.geomspace(3, 1e5, 16), -1e9, 1e30]
"""Close together where the guard starts to object, since the errors that it allows peak there."""


def window(*paddings):
    attrs = {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *paddings, 0, 0)}
    return attrs | {"strides": (1, 1, 1, 1), "data_format": "NHWC"}


def check(x, filter, paddings=(1, 1, 1, 1)):
    """Gives the number of tiles, in each panel, that were summed directly."""
    attrs = window(*paddings)
    bias = np.zeros(filter.shape[3], np.float32)
    with mock.patch.object(winograd, "Launch", wraps=winograd.Launch) as launch:
        y, loops = natively(FusedConv2D, fenced(x), [], filter=filter, bias=bias, **attrs)
    assert "winograd.convolve" in loops
    x, filter = x.astype(float), filter.astype(float)
    error = abs(y - convolution.convolve(x, filter, **attrs))
    assert (error <= TOLERANCE * convolution.convolve(abs(x), abs(filter), **attrs)).all()
    return sum(tasks for (loop, _, tasks), _ in launch.call_args_list if loop == "winograd.mend")


def quiet_windows(x, filter, loud, rng):
    """One at each place in a tile, amid a "no data" value."""
    data = x.copy()
    x[...] = loud
    for i, j in np.ndindex(4, 4):
        place = np.s_[:, 9 * i : 9 * i + 3, 9 * j : 9 * j + 3]
        x[place] = data[place]


def loud_pixels(x, filter, loud, rng):
    x[:, ::7, ::7] *= loud


def spikes(x, filter, loud, rng):
    x[:, ::7, ::7, rng.integers(32)] = loud


def spikes_under_a_loud_channel(x, filter, loud, rng):
    """The loud channel reaches only some of the outputs."""
    x[..., 0], x[:, ::7, ::7, 1] = loud, loud
    filter[:, :, 0, rng.integers(48)] *= rng.choice([0, 1e-9, 1e-30])


def a_loud_channel_under_zero_taps(x, filter, loud, rng):
    x[:, ::2, ::2, 5] *= loud
    filter[:, :, 5] *= rng.random((3, 3, 48)) < 0.3


def loud_channels_that_cancel(x, filter, loud, rng):
    x[:, ::7, ::7, :2] = loud
    filter[:, :, 1] = -filter[:, :, 0]


def a_loud_tap_over_zeros(x, filter, loud, rng):
    filter[2, 2, :, rng.integers(48)] *= loud
    x[:, ::3, ::3] = 0


def a_loud_tap_over_padding(x, filter, loud, rng):
    filter[0, :, :, rng.integers(48)] *= loud


def a_loud_border(x, filter, loud, rng):
    x[:, -1], x[:, :, 0] = loud, loud


def a_quiet_output_channel(x, filter, loud, rng):
    """It alone reads the spikes."""
    filter[:, :, 0, 1:], x[:, ::7, ::7, 0] = 0, loud
    filter[..., 0] *= 1e-6


def every_size(x, filter, loud, rng):
    x *= abs(loud) ** rng.uniform(-0.5, 0.5, x.shape) * (rng.random(x.shape) < 0.3)
    filter *= abs(loud) ** rng.uniform(-0.25, 0.25, filter.shape)


@pytest.mark.parametrize(
    "spoil",
    [
        quiet_windows,
        loud_pixels,
        spikes,
        spikes_under_a_loud_channel,
        a_loud_channel_under_zero_taps,
        loud_channels_that_cancel,
        a_loud_tap_over_zeros,
        a_loud_tap_over_padding,
        a_loud_border,
        a_quiet_output_channel,
        every_size,
    ],
)
def test_every_output_is_right_beside_its_own_terms(spoil):
    for seed, loud in enumerate(LOUDNESSES):
        rng = np.random.default_rng(seed)
        x, filter = normal(1, 37, 38, 32, seed=seed), normal(3, 3, 32, 48, seed=seed)
        spoil(x, filter, loud, rng)
        check(x, filter, rng.integers(0, 3, 4).tolist())


@pytest.mark.parametrize(("y", "x"), list(np.ndindex(4, 4)))
def test_a_lone_quiet_window_at_any_place_in_a_tile(y, x):
    image = np.full((1, 22, 22, 32), -1e9, np.float32)
    image[0, 8 + y : 11 + y, 8 + x : 11 + x] = normal(3, 3, 32)
    assert check(image, normal(3, 3, 32, 32), (0, 0, 0, 0)) == 1


@pytest.mark.parametrize(("pixels", "taps"), [(1e-30, 1), (1e-14, 1e-14), (1, 1e-30), (1e25, 1)])
def test_the_guard_holds_where_squares_are_out_of_range(pixels, taps):
    x = normal(1, 20, 20, 32)
    x[:, ::7, ::7] *= 1e6
    check(x * np.float32(pixels), normal(3, 3, 32, 32) * np.float32(taps))


def test_only_the_tile_that_is_spoilt_is_done_again():
    x = normal(2, 32, 32, 32)
    x[1, 13, 18] = 1e9
    assert check(x, normal(3, 3, 32, 32)) == 1


def test_a_window_of_zeros_or_padding_gives_zero():
    x = normal(1, 32, 32, 32)
    x[0, 9:12, 9:12] = 0
    assert check(x, normal(3, 3, 32, 32)) == 1
    assert check(normal(1, 32, 32, 32), normal(3, 3, 32, 32), (3, 0, 0, 0)) == 8


def test_activations_and_dead_channels_are_not_done_again():
    x, filter = np.maximum(normal(2, 30, 31, 64), 0), normal(3, 3, 64, 64)
    x[0] = x[..., :8] = 0
    filter[..., 0] = filter[:, :, 9] = 0
    filter[..., 1] *= 1e-20
    assert check(x, filter) == 0


@pytest.mark.parametrize("outputs", [16, 32, 80])
@pytest.mark.parametrize("size", [(25, 28), (26, 27), (27, 26), (28, 25)])
def test_tiles_that_are_done_again_get_their_bias_addend_and_activation(size, outputs):
    x, addend = normal(2, *size, 16), normal(2, *size, outputs, seed=1)
    x[:, ::6, ::6, 0] = x[:, -1, -1, 0] = np.inf
    attrs = {"filter": normal(3, 3, 16, outputs) / 4, "bias": normal(outputs), **window(1, 1, 1, 1)}
    compare(
        FusedConv2D, fused.conv2d, x, [addend], loop="winograd.mend", activation="Relu6", **attrs
    )
