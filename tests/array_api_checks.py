"""Evaluates expressions in the array API, and compares the results with array-api-strict's."""

import inspect
import math
import re
import warnings

import array_api_strict
import ml_dtypes
import numpy as np

import opforge as of
from array_api_cases import INPUTS, NARROW
from opforge_ops.array_api import NAMESPACE

ABOUT_DTYPES = {"can_cast", "finfo", "iinfo", "isdtype", "result_type"}
STANDARD_FUNCTIONS = {"fft", "linalg"} | {
    name
    for name in array_api_strict.__all__
    if inspect.isfunction(getattr(array_api_strict, name)) and "strict_flags" not in name
}


def inputs_of(cases):
    """The arrays that some expressions name."""
    names = {name for case in cases for name in compile(case, case, "eval").co_names}
    return {name: array for name, array in INPUTS.items() if name in names}


def evaluate(case, xp, arrays):
    """The arrays that an expression gives, in a list."""
    result = eval(case, {"xp": xp, "math": math, **arrays})
    return list(result) if isinstance(result, tuple | list) else [result]


def evaluate_raw(cases, xp, values):
    """For each expression, the back end's values that it gives from those."""
    arrays = {name: xp.wrap(value) for name, value in values.items()}
    return [[array.raw for array in evaluate(case, xp, arrays)] for case in cases]


def expected(case):
    """The standard has no floats of 16 bits, so float32 stands in for them."""
    inputs = inputs_of([case])
    narrow = next((inputs[name].dtype for name in NARROW if name in inputs), None)
    arrays = {
        name: array_api_strict.asarray(x.astype("float32") if name in NARROW else x)
        for name, x in inputs.items()
    }
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        results = [np.from_dlpack(x) for x in evaluate(case, array_api_strict, arrays)]
    if narrow is None or "single" in inputs:
        return results
    return [x.astype(narrow) if x.dtype == "float32" else x for x in results]


def as_numpy(value):
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def assert_as_standard(cases, results):
    for case, arrays in zip(cases, results, strict=True):
        for found, wanted in zip(map(as_numpy, arrays), expected(case), strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), case
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(found, wanted, err_msg=case)
                continue
            eps = float(ml_dtypes.finfo(wanted.dtype).eps)
            wide = np.promote_types(wanted.dtype, "float64")
            rtol = 2 * eps if wanted.itemsize == 2 else max(16 * eps, 1e-12)
            # XLA and TensorFlow flush subnormal numbers to zero.
            atol = float(ml_dtypes.finfo(wanted.dtype).smallest_normal)
            np.testing.assert_allclose(
                found.astype(wide), wanted.astype(wide), rtol, atol, err_msg=case
            )


def weighted_sum(case, xp, arrays):
    """A scalar that depends on each element of a result in its own way, and not linearly."""
    flat = xp.concat(evaluate(case, xp, arrays), axis=None)
    return xp.sum(xp.sin(flat + xp.arange(flat.shape[0], dtype=flat.dtype)))


def directions(case):
    """A random change of each float input."""
    random, inputs = np.random.default_rng(1), inputs_of([case])
    return {name: random.normal(size=x.shape) for name, x in inputs.items() if x.dtype == "float64"}


def slope(function, case, step=1e-6):
    """How a function of the inputs changes along `directions`, by finite differences."""
    inputs, changes = inputs_of([case]), directions(case)

    def moved(by):
        return function(inputs | {n: np.array(inputs[n] + by * d) for n, d in changes.items()})

    return (moved(step) - moved(-step)) / (2 * step)


def expected_slope(case):
    """That of `weighted_sum`."""

    def function(inputs):
        arrays = {name: array_api_strict.asarray(x) for name, x in inputs.items()}
        return float(weighted_sum(case, array_api_strict, arrays))

    return slope(function, case)


def along_directions(case, gradients):
    """The slope that the gradients by name give."""
    return sum(np.vdot(as_numpy(gradients[name]), d) for name, d in directions(case).items())


def functions_in(families):
    return {name for cases in families.values() for name in re.findall(r"xp\.(\w+)\(", str(cases))}


def placeholders(inputs, is_known):
    return {
        name: of.placeholder(x.dtype, x.shape if is_known else [None] * x.ndim, name)
        for name, x in inputs.items()
    }


def graph_of(cases, is_known):
    """A graph of all the expressions, its feeds, and the outputs of each expression."""
    inputs = inputs_of(cases)
    with of.Graph() as graph:
        results = evaluate_raw(cases, NAMESPACE, placeholders(inputs, is_known))
        return graph, inputs, [[of.ops.identity(y) for y in values] for values in results]
