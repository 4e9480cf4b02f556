"""Expressions in the array API, by family, and the arrays that they name."""

import math
import re

import ml_dtypes
import numpy as np

inf, nan = math.inf, math.nan
_random = np.random.default_rng(0)
_EDGES = [-inf, -3e38, -1e20, -89, -20, -2.5, -1, -0.5, -1e-4, -1e-20, -0.0, nan]
_EDGES += [-x for x in _EDGES[:-1]] + [1.5, 1.0001, 0.9999, 8]

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NARROW = ["float16", "bfloat16"]

INPUTS = {
    "x": _random.normal(size=(4, 3)),
    "y": _random.normal(size=(4, 3)),
    "v": _random.normal(size=3),
    "cube": _random.normal(size=(2, 4, 3)),
    "unit": _random.uniform(0.1, 0.9, size=(4, 3)),
    "row": _random.normal(size=(1, 3)),
    "scalar": np.array(1.5),
    "empty": np.zeros((0, 3)),
    "single": _random.normal(size=(4, 3)).astype("float32"),
    "edges": np.float32(_EDGES),
    "across": np.float32([[-inf], [-3e38], [-2], [0], [1e-30], [0.1], [1], [1e20], [inf], [nan]]),
    "down": np.float32([-inf, -3, -0.1, 0, 1e-30, 0.1, 1, 1e20, inf, nan]),
    "gaps": np.float32([[1, nan, 3, nan], [2, 5, 5, 2], [-inf, -inf, -inf, -inf], [0, inf, 1, 0]]),
    "z": np.complex64([[1 + 2j, -0.5 + 0.25j], [0, 2.5 - 1.5j]]),
    "twos": np.float32(2.0 ** np.arange(-126, 128)),
    "tens": 10.0 ** np.arange(16),
    "wild": np.complex64([complex(inf, 0), complex(0, nan), 1j, complex(1, -inf)]),
    "i": np.int32([[7, -7, 0], [3, -2, 9]]),
    "j": np.int32([2, -3, 5]),
    "picks": np.int64([2, -1, 0, -3]),
    "table": np.int32([[2, 0], [-1, 1], [0, 0], [1, -3]]),
    "one": np.array(1, np.int32),
    "p": np.array([[True, False, True], [False, False, True]]),
    "q": np.array([True, True, False]),
    **{name: np.array([[3, 0, 100], [1, 5, 2]], name) for name in INTEGERS},
    "float16": np.float16([[0.75, 0.125, 2.5], [1.5, 0.5, 3]]),
    "bfloat16": np.array([[0.75, 0.125, 2.5], [1.5, 0.5, 3]], ml_dtypes.bfloat16),
}


def _each(template, names):
    return [template.replace("$", name) for name in names.split()]


def _cases(text):
    return [case.strip() for case in re.split("[;\n]", text) if case.strip()]


_SMOOTH = "exp expm1 log log1p log2 log10 sqrt sin cos tan tanh sinh cosh asinh atanh reciprocal"
_ROUNDING = "ceil floor round trunc sign"
_COMPARISONS = "equal not_equal less less_equal greater greater_equal"

DIFFERENTIABLE = {
    "smooth": [
        *_each("xp.$(unit)", f"{_SMOOTH} square negative positive abs real conj"),
        *_each("xp.$(x * 3)", "expm1 sinh cosh asinh"),
        *_each("xp.$(x, v)", "add subtract multiply divide maximum minimum hypot logaddexp"),
        *_cases("""
            xp.acosh(unit + 1); xp.pow(unit, x); xp.remainder(x, v); xp.copysign(x, y)
            xp.clip(x, -0.5, 0.5); xp.clip(x, min=v); xp.clip(x, max=y); xp.clip(x)
            xp.where(x > 0, x, y); xp.where(x > 0, 0.1, y)
            x + 0.1; 0.1 - x; 2 * x; 1 / x; x ** 2; x ** 1; 2 ** x; 7 % unit; -x; +x; abs(x)
        """),
    ],
    "reductions": [
        *_each("xp.$(cube)", "sum prod mean var std max min"),
        *_each("xp.$(cube, axis=(0, -1), keepdims=True)", "sum prod mean var std max min"),
        *_cases("""
            xp.sum(x, axis=()); xp.mean(scalar); xp.mean(x, axis=0); xp.max(x, axis=-1)
            xp.var(x, axis=0, correction=1); xp.std(cube, correction=1.5)
            xp.cumulative_sum(v); xp.cumulative_sum(x, axis=0, include_initial=True)
            xp.cumulative_prod(x, axis=-1); xp.cumulative_prod(v, include_initial=True)
            xp.diff(x); xp.diff(x, axis=0, n=2, prepend=row, append=y); xp.diff(v, n=0)
        """),
    ],
    "reshaping": _cases("""
        xp.reshape(cube, (-1, 6)); xp.reshape(scalar, (1, 1)); xp.reshape(x, x.shape)
        xp.expand_dims(x, axis=-1); xp.expand_dims(x, axis=(0, -2)); xp.squeeze(row, axis=0)
        xp.permute_dims(cube, (2, 0, 1)); xp.moveaxis(cube, 0, -1); x.T; cube.mT
        xp.moveaxis(cube, (0, 1), (2, 0)); xp.matrix_transpose(cube)
        xp.broadcast_to(v, (2, 4, 3)); xp.broadcast_arrays(row, x[:, :1], scalar)
        xp.concat([x, row]); xp.concat([x, y], axis=-1); xp.concat([x, v], axis=None)
        xp.concat([x]); xp.stack([x, y], axis=-1); xp.stack([scalar])
        xp.unstack(xp.reshape(x, (2, 6)), axis=1)
        xp.flip(cube); xp.flip(x, axis=-1); xp.roll(x, 5); xp.roll(x, -1, axis=0)
        xp.roll(cube, (1, 2), axis=(0, 2)); xp.roll(x, 3, axis=(0, 1))
        xp.tile(x, (2,)); xp.tile(v, (2, 1, 2)); xp.repeat(x, 2); xp.repeat(x, 3, axis=0)
        xp.repeat(xp.reshape(x, (6, 2)), xp.asarray([2]), axis=1)
        xp.tril(cube); xp.triu(x, k=1); xp.tril(x, k=-1)
        xp.meshgrid(v, x[:, 0], v); xp.meshgrid(v, x[:, 0], indexing="ij"); xp.meshgrid(v)
    """),
    "indexing": _cases("""
        x[1, :]; x[-1, -2]; x[1:, ::2]; x[::-1, :]; x[3:0:-2, 1]; x[2:2, :]; x[...]; scalar[()]
        cube[..., None, 0]; cube[None, 1, ..., :-1]; scalar[None]; x[one, 0]; v[-one]
        v[picks]; x[picks, picks]; x[table, 1]; cube[1, picks[:, None], table]
        xp.take(v, picks); xp.take(x, picks, axis=1); xp.take(cube, picks, axis=-2)
        xp.take_along_axis(x, table); xp.take_along_axis(x, table.T[:, :3], axis=0)
        xp.take_along_axis(row, table, axis=1); xp.take_along_axis(x, table[:1, :], axis=1)
    """),
    "products": _cases("""
        x @ y.T; x @ v; v @ x.T; v @ v; cube @ x.T; v @ cube.mT; cube @ v; xp.matmul(x, cube.mT)
        xp.vecdot(x, v); xp.vecdot(cube, x, axis=-2); xp.tensordot(cube, x)
        xp.tensordot(v, x, axes=0); xp.tensordot(cube, cube, axes=((2, 0), (2, 0)))
    """),
    "sizes": _cases("""
        xp.reshape(cube, (cube.shape[0], -1)); xp.sum(x, axis=0) / x.shape[0]
        x[: x.shape[0] // 2, 1:]; x[x.shape[0] - 1, :]; x * x.shape[0] ** -0.5
        x * x.shape[0] ** -1; x / math.prod(x.shape); x / x.size; x * (1 / x.shape[0])
        x + xp.zeros(x.shape, dtype=x.dtype); xp.tile(v, (x.shape[0], 2))
        xp.broadcast_to(v, xp.broadcast_shapes(x.shape, row.shape, (2, 1, 1)))
        xp.roll(x, x.shape[0] // 2, axis=1); xp.repeat(v, x.shape[0])
        xp.full(x.shape, 2.0, dtype=x.dtype) * x
    """),
}

COMMON = DIFFERENTIABLE | {
    "edges": [
        *_each("xp.$(edges)", f"{_SMOOTH} {_ROUNDING} acosh square abs isnan isinf isfinite"),
        *_each("xp.$(across, down)", f"maximum minimum hypot logaddexp pow {_COMPARISONS}"),
        *_each("xp.$(gaps, axis=1)", "max min argmax argmin sum any all count_nonzero"),
        *_cases("""
            xp.signbit(edges[:11]); xp.signbit(edges[12:]); xp.copysign(2.0, edges[:11])
            xp.clip(edges, -1.0, 1.0); xp.clip(down, xp.nan); xp.astype(edges, xp.bool)
            xp.argmax(gaps); xp.argmin(gaps, axis=0, keepdims=True); xp.argmax(x, keepdims=True)
            xp.floor_divide(across[2:7, :], down[1:7]); xp.remainder(across, down[1:7])
            xp.floor(xp.log2(twos)); xp.ceil(xp.log2(twos)); xp.floor(xp.log10(tens))
            xp.tril(gaps); xp.var(row, axis=0, correction=1)
        """),
    ],
    "empty": [
        *_each("xp.$(empty, axis=0)", "sum prod any all count_nonzero"),
        *_each("xp.$(empty, axis=1)", "mean max argmax cumulative_sum flip"),
        *_cases("""
            xp.mean(empty, axis=0); empty.T @ empty; xp.roll(empty, 1, axis=0)
            xp.reshape(empty, (-1, 3)); xp.concat([empty, x]); xp.take(x, picks[:0], axis=0)
            xp.cumulative_sum(empty, axis=0, include_initial=True)
        """),
    ],
    "integers": [
        *_each("xp.$(i, j)", "floor_divide remainder maximum less"),
        *_each("xp.$(i)", f"{_ROUNDING} abs bitwise_invert isnan isinf isfinite argmax sum prod"),
        *_each("xp.$(p, q)", "logical_and logical_or logical_xor equal not_equal"),
        *_each("xp.$(p, q)", "bitwise_and bitwise_or bitwise_xor"),
        *_cases("""
            i // 2; 7 // j; i % -3; i ** 2; ~p; p & q; True | p; p ^ True; xp.logical_not(p)
            i < 1; i <= 0; 1 > i; i >= j; i == 3; i != j; xp.clip(i, 0, 5)
            xp.all(i); xp.any(p, axis=0)
            xp.sum(i, dtype=xp.int32); xp.nonzero(i); xp.isin(i, j); xp.isin(i, 3)
            int8 + uint8; uint32 * int32; int64 - uint16; uint8 + uint64; single + x; single * 0.1
            xp.concat([int8, int32]); xp.where(p, int8, uint8); single / single.shape[0]
            int8 * int8.shape[0]; xp.astype(x * 3, xp.int32); xp.astype(p, xp.float32)
        """),
    ],
    "complex": [
        *_each("xp.$(z)", "abs real imag conj sign round square exp sqrt negative sum mean prod"),
        *_each("xp.$(wild)", "isnan isinf isfinite any count_nonzero"),
        *_cases("""
            z * 2j; single * 1j; z + x[:2, :2]; z / (z + 1); z @ z; xp.vecdot(z, z); z == 0
            xp.log2(z + 1); xp.zeros_like(z, dtype=xp.float32); xp.astype(single, xp.complex64)
        """),
    ],
    "creation": _cases("""
        xp.zeros((2, 0), dtype=xp.int8); xp.ones(3, dtype=xp.bool, device=x.device)
        xp.full((2,), 7); xp.full((), 0.1, dtype=xp.float64); xp.empty((0, 2), dtype=xp.float32)
        xp.zeros_like(i); xp.ones_like(x, dtype=xp.int32); xp.full_like(x, 0.1)
        xp.empty_like(empty)
        xp.arange(4); xp.arange(5, 0, -2); xp.arange(3, 1); xp.arange(x.shape[0])
        xp.arange(0, 1, 0.3, dtype=xp.float64); xp.arange(1, x.shape[0], 2, dtype=xp.float32)
        xp.arange(0.5, x.shape[0], dtype=xp.float64); xp.arange(x.shape[0], 2)
        xp.linspace(0, 1, 5, dtype=xp.float64); xp.linspace(2, 3, 1, dtype=xp.float32)
        xp.linspace(-1, 1, x.shape[0], endpoint=False, dtype=xp.float32)
        xp.eye(3, dtype=xp.int32); xp.eye(x.shape[0], 5, k=1, dtype=xp.float32)
        xp.asarray([[1, 2]]); xp.asarray(0.1, dtype=xp.float64)
        xp.asarray(single, dtype=xp.float64)
        xp.asarray(x.shape); xp.asarray(x.shape[0], dtype=xp.float32); xp.asarray(True)
        x * xp.pi + xp.e; xp.minimum(x, xp.inf); x[:, xp.newaxis, :]
    """),
}

_FOR_ANY_REAL = """
    $ + $; $ - 1; $ * $; $ // 2; $ % 2; $ ** 2; -$; abs($); xp.sign($); xp.square($); xp.round($)
    $ < 2; $ == 1; xp.clip($, 1, 2); xp.where(p, $, 0); xp.sum($, axis=0); xp.prod($); xp.max($)
    xp.argmin($, axis=1); xp.cumulative_sum($, axis=1); $ @ $.T; xp.tile($, (2, 1)); xp.tril($)
    xp.take($, picks, axis=1); xp.ones_like($); xp.full((2,), 1, dtype=$.dtype); xp.any($)
"""
_FOR_FLOATS = " ".join([_SMOOTH, "floor isnan isinf signbit mean var"])
COMMON |= {name: _cases(_FOR_ANY_REAL.replace("$", name)) for name in INTEGERS + NARROW}
for _name in NARROW:
    COMMON[_name] += _each(f"xp.$({_name})", _FOR_FLOATS)
    COMMON[_name] += [f"xp.hypot({_name} * 1e4, 1)", f"{_name} / 3", f"{_name} + single[:2, :]"]

_INVERSES = "acos asin atan"
ONLY_IN_TENSORFLOW = {
    "inverses": [
        *_each("xp.$(edges)", _INVERSES),
        *(case for name in NARROW for case in _each(f"xp.$({name} / 4)", _INVERSES)),
        *_each("xp.$(z / 4)", f"{_INVERSES} tan expm1 sinh cosh asinh acosh atanh"),
        *_cases("xp.atan2(across, down); xp.nextafter(single, 9.0) - single"),
    ],
    "bits": _cases("""
        i & j; i | 1; 5 ^ i; i << 2; 1 << uint8; i >> 1; uint8 >> uint8; i >> 40; i << 32
        xp.bitwise_left_shift(int8, int8); xp.bitwise_right_shift(uint64, 1)
    """),
    "sorting": [
        *(f"xp.argsort({name})" for name in ["edges", "i", "gaps", *INTEGERS, *NARROW]),
        *_cases("""
            xp.sort(edges); xp.sort(cube, axis=1, descending=True); xp.sort(-uint64); xp.sort(empty)
            xp.argsort(gaps[1:, :], descending=True); xp.argsort(gaps, axis=0)
            xp.searchsorted(down, edges); xp.searchsorted(down, gaps, side="right")
            xp.searchsorted(j, i, sorter=xp.argsort(j))
        """),
    ],
}


KINKS = {
    "xp.maximum(x, 1.0)": [0, 1, 1],
    "xp.maximum(1.0, x)": [0, 0, 1],
    "xp.minimum(x, 1.0)": [1, 1, 0],
    "xp.clip(x, 0.0, 2.0)": [1, 1, 1],
    "xp.abs(x)": [0, 1, 1],
    "xp.max(xp.abs(x - 1))": [-0.5, 0, 0.5],
    "xp.hypot(x, 0.0)": [0, 1, 1],
    "xp.logaddexp(x, 1.0)[1]": [0, 0.5, 0],
    "x**0 + x**1 + x**2": [1, 3, 5],
    "xp.prod(x)": [2, 0, 0],
    "xp.cumulative_prod(x)": [4, 0, 0],
    "xp.asinh(x)[0]": [1, 0, 0],
}
"""The gradient of each sum at `x = [0, 1, 2]`."""

STATIC_SHAPES = {
    "xp.reshape(x, (x.shape[0], -1))": (None, 12),
    "xp.reshape(x, (-1, x.shape[0], 2))": (6, None, 2),
    "xp.reshape(x, (x.shape[0] * 2, 6))": (None, 6),
    "xp.zeros(x.shape)": (None, 3, 4),
    "x[: x.shape[0] // 2, 1:]": (None, 2, 4),
    "xp.roll(x, x.shape[0], axis=1)": (None, 3, 4),
    "xp.tile(x[0], (x.shape[0], 2))": (None, 8),
    "xp.repeat(x, 2, axis=0)": (None, 3, 4),
    "xp.tensordot(x, x[0])": (None,),
    "xp.take_along_axis(x, xp.argmax(x, axis=1, keepdims=True), axis=1)": (None, 1, 4),
    "xp.eye(x.shape[0], 2)": (None, 2),
    "xp.asarray(x.shape)": (3,),
}
"""What is known of each result, if `x` has the shape `[None, 3, 4]`."""

GUESSES = [
    *("int(x.shape[0])", "range(x.shape[0])", "1 if x.shape[0] > 1 else 0", "x.shape == (2, 3)"),
    *("math.sqrt(x.shape[0])", "len(x)", "list(x)", "float(x[0, 0])"),
]
"""They need the data, or the first size."""

NUMPYS_KEYS = [
    "[1, 0]",
    ":, [0, -1]",
    "..., table",
    "table[1], :, table[0]",
    "0, :, picks",
    ":, 0, picks",
    "None, :, picks, picks",
    ":, picks, None, picks",
    ":, picks, ..., picks",
    "::-1, [[0], [1]], [2, 0]",
    "1",
    "[]",
    "-99:99, : 2**70",
]
"""Indices of `cube` on which the standard is silent, and NumPy is followed."""
