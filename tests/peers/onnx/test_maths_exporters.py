"""Functions, bits, transforms and random ops, saved and then run by ONNX Runtime and by opforge."""

import numpy as np
import pytest

import opforge as of
from edge_calls import INTEGERS, edges
from onnx_models import assert_same, runtime
from opforge import ops

SPECIAL = np.float32([0, -0.0, 1e-20, 3e-5, 0.5, 1, -1, -7, 100, np.inf, -np.inf, np.nan])


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


@pytest.fixture
def save(tmp_path):
    def save(build, *arrays):
        """A Session of the graph itself, one of ONNX Runtime, and one of the loaded file."""
        feeds, path = {f"x{i}": x for i, x in enumerate(arrays)}, tmp_path / "model.onnx"
        with of.Graph() as graph:
            inputs = [of.placeholder(x.dtype, [None] * x.ndim, name) for name, x in feeds.items()]
            ops.identity(build(*inputs), name="y")
        of.save_graph(graph, path, outputs="y")
        sessions = of.Session(graph), runtime(path), of.Session(of.load_graph(path))
        feeds = {info.name: feeds[info.name] for info in sessions[1].get_inputs()}
        return [session.run(["y"], feeds)[0] for session in sessions]

    return save


@pytest.fixture
def check(save):
    def check(build, *arrays):
        expected, *found = save(build, *arrays)
        assert_same(found, [expected] * 2)

    return check


@pytest.mark.parametrize("name", ["atan2", "div_no_nan", "truncate_div", "truncate_mod"])
def test_special_values(name, check):
    check(getattr(ops, name), SPECIAL[:, None], SPECIAL)


def test_expm1_keeps_its_relative_precision(check):
    check(ops.expm1, SPECIAL)
    check(lambda x: ops.expm1(x) / x, SPECIAL)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_shifts(dtype, check):
    x = edges(dtype)
    counts = np.append(x, np.array([np.iinfo(dtype).bits - 1, np.iinfo(dtype).bits], dtype))
    check(lambda x, y: ops.pack([ops.left_shift(x, y), ops.right_shift(x, y)]), x[:, None], counts)


def test_integers_keep_every_bit(check):
    check(ops.truncate_mod, np.int64([2**62 + 1, -(2**62) - 3]), np.int64([4, 10]))
    check(lambda x: ops.bitcast(x, "uint32"), edges("int32"))


def test_bands(check):
    for lower, upper in (-1, 0), (1, -3), (0, 2):
        check(ops.matrix_band_part, floats(2, 3, 4), np.array(lower), np.array(upper))


@pytest.mark.parametrize("length", [4, 7, 8, 13])
def test_transforms_between_real_values(length, check):
    x, y = floats(2, 3, 8), floats(8)
    check(lambda x: abs(ops.rfft(x, [length])), x)
    check(lambda x, n: ops.irfft(ops.rfft(x, n), n), x, np.int32([length]))
    check(lambda x, y: ops.irfft(ops.complex(x, y), [length]), x, y)


def test_chains_of_complex_values(check):
    x, y = floats(3, 1), floats(6)
    check(lambda x, y: ops.real(ops.fft(ops.complex(x, y))), x, y)
    check(lambda x, y: ops.imag(ops.ifft(ops.conj(ops.complex(x, y)))), x, y)
    check(lambda x: abs(ops.complex(x, x)) / x, np.float32([1e30, 1e-30]))
    check(lambda x: abs(ops.rfft(x, [6], Tcomplex="complex128")), y.astype(np.float64))


@pytest.mark.parametrize(
    "draw",
    [
        lambda shape, **seed: ops.random_uniform(shape, "float32", **seed),
        lambda shape, **seed: ops.random_uniform(shape, "float16", **seed),
        lambda shape, **seed: ops.random_standard_normal(shape, "float64", **seed),
        lambda shape, **seed: ops.random_standard_normal(shape, "float16", **seed),
        lambda shape, **seed: ops.random_uniform_int(shape, -3, 2, **seed),
        lambda shape, **seed: ops.multinomial([[0.0, 1.0, -np.inf, 2.0]], 40_000, **seed),
    ],
)
def test_random_ops_keep_their_distribution_and_repeat_for_a_seed(draw, save):
    def drawn(**seed):
        return save(lambda n: draw(ops.ensure_shape(n, [2]), **seed), np.int32([1, 40_000]))

    expected, *found = drawn(seed=3)
    for x in found:
        assert (x.dtype, x.shape) == (expected.dtype, expected.shape)
        assert x.max() < 1 or expected.max() >= 1
        for moment in np.mean, np.std:
            assert moment(x, dtype=float) == pytest.approx(moment(expected, dtype=float), abs=0.04)
    np.testing.assert_array_equal(drawn(seed=3)[1:], found)
    assert all((a != b).any() for a, b in zip(drawn(seed2=3)[1:], found, strict=True))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.rfft(x, [4]), "of RFFT, has no counterpart in ONNX"),
        (lambda x: abs(ops.rfft(x, [4]) * 2), "of RFFT, has no counterpart in ONNX"),
        (lambda x: abs(ops.cast(x, "complex64")), "a complex value from Cast cannot be saved"),
        (lambda x: ops.bitcast(x, "int32"), "reading float32 as int32 cannot be saved"),
        (lambda x: ops.random_uniform_int([1], np.int64(0), 2**40), r"more than 2\*\*32 integers"),
    ],
)
def test_forms_without_a_counterpart_are_refused(build, message, save):
    with pytest.raises(of.FormatError, match=message):
        save(build, floats(4))
