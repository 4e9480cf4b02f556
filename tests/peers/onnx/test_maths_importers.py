"""Einsum, transforms, bits and random numbers, on forms that ONNX's node tests leave out."""

import itertools

import numpy as np
import pytest

import opforge as of
from onnx_models import assert_same, compare, load, needs_onnx, one_node, runtime
from opforge.formats.onnx import Backend


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(dtype)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(1, 2, 3), (5, 3, 4)]),
        ("bij,bjk->bik", [(5, 2, 3), (1, 3, 4)]),
        ("ij,jk", [(2, 1), (3, 4)]),
        ("a...b,a...b->...a", [(1, 2, 3), (4, 1, 1)]),
        ("ii,i->i", [(1, 1), (3,)]),
        ("ij,ij->ij", [(1, 0), (3, 1)]),
        ("ab,cd,bc", [(2, 3), (4, 5), (3, 4)]),
        ("...i,ij,...j,k->...k", [(2, 1, 3), (3, 4), (5, 4), (2,)]),
        ("bi,bi,bi->b", [(1, 3), (2, 1), (2, 3)]),
    ],
)
def test_einsum_broadcasts_and_takes_many_operands(equation, shapes):
    operands = [floats(*shape) for shape in shapes]
    for symbolic in False, True:
        fed = range(len(shapes))
        model, feeds = one_node("Einsum", operands, {"equation": equation}, fed=fed)
        for dim in (d for x in model.graph.input for d in x.type.tensor_type.shape.dim):
            if symbolic:
                dim.Clear()
        assert_same(Backend.run_model(model, feeds), [np.einsum(equation, *operands)])


def test_einsum_multiplies_first_what_keeps_the_product_small(tmp_path):
    model, _ = one_node("Einsum", [floats(9, 9)] * 3, {"equation": "ab,cd,bc"}, fed=range(3))
    assert {x.shape.rank for node in load(model, tmp_path) for x in node.outputs} == {2}


def test_einsum_refuses_other_sizes_that_differ():
    model, feeds = one_node("Einsum", [floats(2), floats(3)], {"equation": "i,i"}, symbolic=True)
    with pytest.raises(of.OpForgeError, match="broadcast"):
        Backend.run_model(model, feeds)


@pytest.mark.parametrize("length", [None, 3, 8])
@pytest.mark.parametrize("axis", [0, -3, 2])
def test_dft(axis, length):
    length, axis = length and np.int64(length), np.int64(axis)
    for parts, inverse, onesided in (1, 0, 0), (1, 0, 1), (2, 0, 0), (2, 1, 0), (1, 1, 0):
        x = floats(4, 5, 6, parts)
        compare("DFT", x, length, axis, inverse=inverse, onesided=onesided, dynamic=[1, 2])


def test_dft_with_its_axis_as_an_attribute():
    compare("DFT", floats(2, 5, 3, 2, dtype=np.float64), opset=17)
    compare("DFT", floats(2, 5, 3, 1), np.int32(4), axis=2, onesided=1, opset=17)


@pytest.mark.parametrize("length", [None, 5, 12])
def test_the_one_sided_inverse(length):
    x = floats(2, 4, 2)
    model, feeds = one_node("DFT", [x, length], {"inverse": 1, "onesided": 1})
    expected = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length)
    assert_same(Backend.run_model(model, feeds), [expected[..., None]])


@pytest.mark.parametrize(
    ("shape", "axis", "message"),
    [((2, 4, 3), 1, "must have 1 or 2"), ((2, 4, 2), -1, "holds the parts"), ((4, 2), 2, "range")],
)
def test_dft_refuses_a_bad_axis_also_at_run_time(shape, axis, message):
    inputs = [floats(*shape), None, np.int64(axis)]
    with pytest.raises(of.FormatError, match=message):
        Backend.run_model(*one_node("DFT", inputs, {}))
    with pytest.raises(of.OpForgeError):
        Backend.run_model(*one_node("DFT", inputs, {}, fed=(0, 2), symbolic=True))


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(onesided):
    x, step, window, length = floats(2, 37, 1), np.int64(5), floats(8), np.int64(8)
    for optional in (window, None), (None, length), (window, length):
        compare("STFT", x, step, *optional, onesided=onesided, dynamic=[1, 2, 3])
    model, feeds = one_node("STFT", [x[..., 0], step, window, length], {"onesided": onesided})
    assert_same(Backend.run_model(model, feeds), runtime(model).run(None, feeds))


def test_stft_of_a_complex_signal():
    x, window = floats(2, 12, 2), floats(4)
    frames = (x[..., 0] + 1j * x[..., 1]).reshape(2, 3, 4) * window
    model, feeds = one_node("STFT", [x, np.int64(4), window], {"onesided": 0})
    expected = np.fft.fft(frames)[..., None].view(np.float32)
    assert_same(Backend.run_model(model, feeds), [expected])


@pytest.mark.parametrize(
    "given", [(80, 400, 16000, 0, 8000), (128, 2048, 44100, 20, 20000), (40, 63, 8000, 125, 3800)]
)
def test_mel_weight_matrix(given):
    compare("MelWeightMatrix", *map(np.int64, given[:3]), *map(np.float32, given[3:]))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8])
def test_integer_division(dtype):
    a, b = np.array([[7, -7, 7, -7, 6, 0], [2, 2, -2, -2, -3, 5]]).astype(dtype)
    compare("Div", a, b)
    compare("Mod", a, b, fmod=1)


def test_bits_and_determinants():
    x = np.uint32([1, 2**31 + 5, 2**32 - 1])
    for direction in "LEFT", "RIGHT":
        compare("BitShift", x[:, None], np.uint32([0, 7, 31]), direction=direction, dynamic=[1])
    compare("Det", floats(2, 3, 4, 4))


@needs_onnx("1.21", "BitCast")
def test_bit_cast_refuses_another_width():
    with pytest.raises(of.FormatError, match="float32 and int16 differ in width"):
        Backend.run_model(*one_node("BitCast", [floats(2)], {"to": 5}, opset=26))


LIKE = np.zeros((2, 20_000), np.float32)
DRAWS = [
    ("RandomUniform", [], {"shape": LIKE.shape, "low": -2.0, "high": 3.0}),
    ("RandomNormal", [], {"shape": LIKE.shape, "mean": 4.0, "scale": 0.5, "dtype": 11}),
    ("RandomUniformLike", [LIKE.astype(np.int32)], {"dtype": 1}),
    ("RandomNormalLike", [LIKE], {"scale": 2.0}),
    ("Multinomial", [floats(2, 5)], {"sample_size": 20_000}),
]


def runs(op_type, inputs, attrs, count=1):
    model, feeds = one_node(op_type, inputs, attrs, fed=())  # constants, which must not be folded
    prepared = Backend.prepare(model)
    return [prepared.run(feeds)[0] for _ in range(count)]


@pytest.mark.parametrize(("op_type", "inputs", "attrs"), DRAWS, ids=[x[0] for x in DRAWS])
def test_random_ops(op_type, inputs, attrs):
    seeded = attrs | {"seed": 0.0}
    ours = runs(op_type, inputs, seeded, 2)
    (theirs,) = runtime(one_node(op_type, inputs, seeded, fed=())[0]).run(None, {})
    assert (ours[0].dtype, ours[0].shape) == (theirs.dtype, theirs.shape)
    for moment in np.mean, np.std:
        np.testing.assert_allclose(moment(ours[0], 1), moment(theirs, 1), atol=0.07)
    np.testing.assert_array_equal(ours, runs(op_type, inputs, seeded, 2))
    unseeded = [*runs(op_type, inputs, attrs, 2), *runs(op_type, inputs, attrs)]
    assert all((a != b).any() for a, b in itertools.combinations(ours + unseeded, 2))


def test_a_uniform_float16_stays_below_its_limit():
    (x,) = runs("RandomUniformLike", [LIKE.astype(np.float16)], {"high": 2.0, "seed": 1.0})
    assert (x.dtype, x.max()) == (np.float16, 2 - 2**-10)


def test_bernoulli_gives_a_one_with_the_given_probability():
    p = np.float32([[0], [0.2], [1]]) + LIKE[0]
    (x,) = runs("Bernoulli", [p], {"seed": 1.0, "dtype": 9})
    assert x.dtype == bool
    np.testing.assert_allclose(x.mean(1), [0, 0.2, 1], rtol=0.05)
