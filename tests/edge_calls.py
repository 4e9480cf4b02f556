"""Calls of the standard ops on awkward values, which hold array API kernels to the NumPy ones."""

import itertools
import math
from typing import NamedTuple

import numpy as np

import opforge as of
from opforge_kernels import registry

FLOATS = ["bfloat16", "float16", "float32", "float64"]
INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, "complex64", "complex128", *INTEGERS, "bool"]

TRIGONOMETRY = ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
ROUNDED_FREELY = {
    *("RealDiv", "Reciprocal", "Pow", "SquaredDifference", "Sqrt", "Rsqrt", "Exp", "Log", "Log1p"),
    *("Sin", "Cos", "Tanh", "Erf", "Erfc", "Elu", "Sigmoid", "Softplus", "Softmax", "LogSoftmax"),
    *("Selu", "Softsign"),
    *("Mean", "ComplexAbs", "Div", "DivNoNan", "Expm1", "Atan2", *TRIGONOMETRY),
}
"""The other ops must give the very same numbers."""

ZERO_OF_EITHER_SIGN = {
    *("Maximum", "Minimum", "Max", "Min", "MaxPool", "Relu", "Relu6", "Elu", "Sign", "FloorMod"),
    *("Sum", "Mean", "Cumsum", "BiasAddGrad", "MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum"),
    *("Conv2D", "Conv3D", "MaxPool3D", "DepthwiseConv2dNative"),
}


class Call(NamedTuple):
    op: of.Op
    arrays: list
    """The arguments that become a library's arrays. `arguments` has each as its place here."""
    arguments: tuple
    attrs: dict

    def on(self, arrays):
        def filled(x):
            if isinstance(x, _Place):
                return arrays[x.index]
            return list(map(filled, x)) if isinstance(x, list) else x

        return self.op(*map(filled, self.arguments), **self.attrs)

    def check(self, found):
        """`found` has an ndarray for each output."""
        expected = self.on(self.arrays)
        expected = expected if isinstance(expected, list) else [expected]
        for ours, theirs in zip(found, expected, strict=True):
            assert_same(ours, theirs, self.op.name, str(self))

    def __str__(self):
        return f"{self.op.name} of {[(x.dtype.name, x.shape) for x in self.arrays]} {self.attrs}"


class _Place(NamedTuple):
    index: int


def call(name, *arguments, **attrs):
    arrays = []

    def placed(x):
        if isinstance(x, np.ndarray):
            arrays.append(x.copy())
            return _Place(len(arrays) - 1)
        return list(map(placed, x)) if isinstance(x, list) else x

    return Call(registry.get(name), arrays, tuple(map(placed, arguments)), attrs)


def assert_same(ours, theirs, name, message):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), message
    dtype = of.as_dtype(theirs.dtype)
    if dtype.kind == "complex":
        for part in np.real, np.imag:
            assert_same(np.asarray(part(ours)), np.asarray(part(theirs)), name, message)
    elif dtype.kind == "float":
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        ulps = (1 if dtype.numpy.itemsize == 2 else 8) if name in ROUNDED_FREELY else 0
        if name in ("Sinh", "Cosh") and ulps == 8:
            ulps = 32  # XLA rounds `x - log(2)` before it takes the exponential
        tiny = float(dtype.limits.smallest_normal)  # XLA and TensorFlow flush what is smaller
        np.testing.assert_allclose(
            ours, theirs, ulps * float(dtype.limits.eps), tiny, True, message
        )
        if name not in ZERO_OF_EITHER_SIGN:
            zeros = (theirs == 0) & (ours == 0)
            np.testing.assert_array_equal(
                np.signbit(ours[zeros]), np.signbit(theirs[zeros]), message
            )
    else:
        np.testing.assert_array_equal(ours, theirs, message)


def edges(name):
    dtype = of.as_dtype(name)
    if dtype.kind == "bool":
        return np.array([False, True, True, False])
    if dtype.kind == "int":
        least, most = int(dtype.limits.min), int(dtype.limits.max)
        return np.array(
            [0, 1, 2, 7, most, most - 1, least, least + 1, -3 if least else 3, 100], name
        )
    if dtype.kind == "complex":
        parts = [0.0, -0.0, 0.5, -3.0, math.inf, -math.inf, math.nan]
        return np.array(list(itertools.starmap(complex, itertools.product(parts, parts))), name)
    sizes = [
        0.0,
        2**-12,
        0.1,
        0.5,
        1.0,
        1.5,
        2.5,
        3.0,
        7.0,
        49.0,
        200.0,
        dtype.limits.max,
        math.inf,
    ]
    return np.array([*sizes, *(-x for x in sizes), math.nan], np.float64).astype(dtype.numpy)


def counting(dtype, *shape):
    """Small whole numbers, whose sums and products are exact in any order."""
    numbers = (np.arange(math.prod(shape)) * 7 % 5).reshape(shape)
    is_complex = of.as_dtype(dtype).kind == "complex"
    return np.asarray(numbers + 1j * (numbers % 3) if is_complex else numbers, of.as_dtype(dtype))


def edge_calls(dtype):
    """Those for which there is an array API kernel."""
    families = _pointwise, _reductions, _products, _arrays, _slices, _windows
    return [x for family in families for x in family(dtype) if _has_kernel(x, dtype)]


def _has_kernel(call, dtype):
    attrs = call.op.op_def.attrs_by_name
    name = next((name for name in ("T", "SrcT", "dtype") if name in attrs), None)
    if name is None:
        return dtype == "bool"
    allowed = attrs[name].allowed or [dtype]
    kernels = [x for x in call.op.kernels if x.options.library == "array_api"]
    return any(dtype in x.options.constraints.choices.get(name, allowed) for x in kernels)


def _pointwise(dtype):
    x, kind = edges(dtype), of.as_dtype(dtype).kind
    for name in (
        *("Neg", "Abs", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Exp", "Log", "Log1p", "Sin"),
        *("Cos", "Tanh", "Erf", "Erfc", "Sign", "Floor", "Ceil", "Round", "IsFinite", "IsNan"),
        *("Relu", "Relu6", "LeakyRelu", "Elu", "Sigmoid", "Softplus", "LogicalNot", "Conj"),
        *("Selu", "Softsign"),
        *("Expm1", "Rint", "IsInf", "Invert", *TRIGONOMETRY),
    ):
        yield call(name, x)
    for name in (
        *("Add", "AddV2", "Sub", "Mul", "RealDiv", "FloorMod", "Pow", "Maximum", "Minimum"),
        *("SquaredDifference", "Less", "LessEqual", "Greater", "GreaterEqual", "Equal"),
        *("NotEqual", "LogicalAnd", "LogicalOr", "Div", "DivNoNan", "Mod", "TruncateMod", "Atan2"),
        *("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"),
    ):
        yield call(name, *_pairs(x).T)
    yield call("Sub", x[:, None], x)
    moderate = x[~np.isin(abs(x), np.finfo(dtype).max)] if dtype in ("float32", "float64") else x
    for name in "FloorDiv", "TruncateDiv":
        yield call(name, moderate[:, None], moderate)  # no quotient is subnormal
        yield call(name, x, 49)
    yield call("LeakyRelu", x, alpha=-2.0)
    yield call("ThresholdRelu", x, thresh=0.1)
    yield call("AddN", [x, x[::-1], x])
    yield call("BiasAdd", _pairs(x)[None], x[:2])
    yield call("BiasAdd", _pairs(x).T[None], x[:2], data_format="NCHW")
    chosen = np.arange(len(x)) % 3 == 0
    yield call("SelectV2", chosen[:, None], x, x[::-1])
    yield call("Select", chosen, np.stack([x, x], 1), np.stack([x, x[::-1]], 1))
    yield call("Select", np.array(True), x, x[::-1])
    is_double = dtype in ("float64", "complex128")
    yield call("Complex", x[:, None], x, Tout="complex128" if is_double else "complex64")
    for name in "Real", "Imag", "ComplexAbs":
        yield call(name, x, Tout="float64" if is_double else "float32")
    for target in [
        "bool",
        "uint8",
        "int16",
        "int32",
        "bfloat16",
        "float16",
        "float32",
        "complex64",
    ]:
        is_rounded = kind in ("float", "complex") and target in INTEGERS
        yield call("Cast", x[(x.real >= 0) & (x.real < 256)] if is_rounded else x, DstT=target)


def _pairs(x):
    return np.array(list(itertools.product(x, x)), x.dtype)


def _reductions(dtype):
    pairs, cube = _pairs(edges(dtype)), counting(dtype, 2, 3, 4)
    for name in "Sum", "Prod", "Mean", "Max", "Min", "All", "Any":
        yield call(name, pairs, -1)
        yield call(name, cube, [0, 2], keep_dims=True)
        yield call(name, cube, [])
        yield call(name, cube[:, :0], 1)
        yield call(name, cube[:, :0], 2)
    yield call("Sum", np.ones((5000, 2), of.as_dtype(dtype)), 0)
    yield call("BiasAddGrad", cube)
    yield call("BiasAddGrad", cube, data_format="NCHW")
    for name in "ArgMax", "ArgMin":
        yield call(name, pairs, 1, output_type="int32")
        yield call(name, counting(dtype, 101, 3), 0, output_type="int32")
    for name in "Cumsum", "Cumprod":
        yield call(name, pairs, 1)
        yield call(name, cube, -2, exclusive=True, reverse=True)
        yield call(name, cube[:, :0], 1, exclusive=True)
    for name in "Softmax", "LogSoftmax":
        yield call(name, counting(dtype, 3, 4))
        yield call(name, cube[..., :0])
        if dtype in FLOATS:
            yield call(name, _pairs(np.array([0, 200, -np.inf, np.inf, np.nan], cube.dtype)))


def _products(dtype):
    def numbers(*shape):
        return counting(dtype, *shape)

    yield call("MatMul", numbers(3, 2), numbers(4, 3), transpose_a=True, transpose_b=True)
    yield call("MatMul", numbers(2, 0), numbers(0, 3))
    yield call("BatchMatMul", numbers(2, 4, 3), numbers(2, 4, 2), adj_x=True)
    yield call("BatchMatMulV2", numbers(2, 1, 3, 4), numbers(3, 2, 4), adj_y=True)
    yield call("BatchMatMulV2", numbers(2, 3, 4), numbers(4, 2))
    for equation, *shapes in [
        ("bij,bjk->bki", (2, 3, 4), (2, 4, 2)),
        ("...ij,...jk->...ik", (2, 1, 3, 4), (3, 4, 2)),
        ("iaj,bji->ab", (2, 3, 4), (2, 4, 2)),
        ("ij,k->k", (2, 3), (2,)),
        ("ij,jk->ik", (2, 0), (0, 3)),
        ("i...ij->j...", (3, 2, 3, 4)),
        ("ij->jiji", (2, 3)),
        ("iii->", (3, 3, 3)),
    ]:
        yield call("Einsum", [numbers(*shape) for shape in shapes], equation=equation)


def _arrays(dtype):
    x, cube = edges(dtype), counting(dtype, 2, 3, 4)
    first, last = x[:1].reshape(()), x[-1:].reshape(())
    for name in "Identity", "StopGradient", "ZerosLike", "OnesLike":
        yield call(name, x)
    for name in "Shape", "Size", "Rank":
        yield call(name, cube)
        yield call(name, last)
    yield call("EnsureShape", cube, shape=[2, None, 4])
    yield call("PlaceholderWithDefault", cube, shape=[None, 3, 4])
    yield call("Fill", [2, 3], last)
    yield call("OneHot", np.int8([[-1, 0], [127, 5]]), 300, last, first, axis=1)
    yield call("OneHot", np.uint8([255, 1]), 0, last, first)
    yield call("BroadcastTo", x[:, None], [2, len(x), 3])
    yield call("Tile", cube, [2, 0, 1])
    yield call("Tile", x, [2])
    yield call("Reshape", cube, [-1, 6])
    yield call("Reshape", cube[:0], [0, -1, 2])
    yield call("Squeeze", cube[:1, :, :1])
    yield call("Squeeze", cube[:1, :, :1], squeeze_dims=[-1, 2])
    yield call("ExpandDims", cube, -2)
    yield call("Transpose", cube, [-1, 0, 1])
    yield call("ReverseV2", cube, [0, -1])
    yield call("Roll", cube, [5, -2, 1], [1, 0, -1], Tshift="int32", Taxis="int32")
    yield call("Roll", cube[:0], 1, 0, Tshift="int32", Taxis="int32")
    yield call("Pack", [x, x[::-1]], axis=-1)
    yield call("ConcatV2", [cube, cube[:, :0], cube], -2)
    yield call("Pad", cube, [[0, 0], [1, 0], [2, 3]])
    yield call("PadV2", x, [[0, 2]], last)
    yield call("MatrixBandPart", _pairs(x)[None], -1, 0)
    yield call("MatrixBandPart", cube, 1, 2)
    yield call("MatrixBandPart", cube[:, :0], 0, -1)


def _slices(dtype):
    cube = counting(dtype, 2, 3, 7)
    yield call("Unpack", cube, num=3, axis=-2)
    yield call("Split", 1, cube, num_split=3)
    yield call("SplitV", cube, [2, 0, -1, 0], -1, num_split=4)
    yield call("Slice", cube, [2, 0, 0], [-1, 0, 7], Index="int32")
    yield call("Slice", cube, [0, 1, 2], [-1, 1, 3], Index="int32")
    for bounds, masks in [
        ([[0, -99, 99], [99, 2, -99], [1, 1, -3]], {}),
        ([[-1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 2]], _masks(1, 2, 4, end_mask=8)),
        ([[-99, 2], [0, 1], [-1, 1]], {}),
        ([[0, 5], [0, 0], [1, -(2**31) + 1]], _masks(0, 0, 1, end_mask=2)),
    ]:
        sliced = call("StridedSlice", cube, *bounds, **masks)
        yield sliced
        yield call("StridedSliceGrad", [2, 3, 7], *bounds, sliced.on(sliced.arrays), **masks)


def _masks(shrunk, new, ellipsis, **others):
    return {"shrink_axis_mask": shrunk, "new_axis_mask": new, "ellipsis_mask": ellipsis, **others}


def _windows(dtype):
    images, strides = counting(dtype, 2, 5, 4, 2), {"strides": [1, 2, 2, 1], "padding": "SAME"}
    yield call("Conv2D", images, counting(dtype, 2, 2, 1, 4), **strides)
    yield call("DepthwiseConv2dNative", images, counting(dtype, 2, 2, 2, 2), **strides)
    pairs = _pairs(edges(dtype))[None, :, :, None]
    yield call("MaxPool", pairs, ksize=[1, 1, 2, 1], strides=[1, 1, 1, 1], padding="SAME")
    volumes, steps = counting(dtype, 2, 3, 4, 3, 2), {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
    yield call("Conv3D", volumes, counting(dtype, 2, 2, 1, 1, 4), **steps)
    yield call("MaxPool3D", volumes, ksize=[1, 2, 3, 1, 1], **steps)
