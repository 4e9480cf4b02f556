"""The namespace over opforge's own values gives what array-api-strict gives."""

import re

import array_api_strict
import numpy as np
import pytest

import array_api_cases as table
import array_api_checks as checks
import opforge as of
from opforge.array_api import NotCoveredError
from opforge.data import operators
from opforge_ops.array_api import NAMESPACE as xp

FAMILIES = pytest.mark.parametrize("cases", table.COMMON.values(), ids=table.COMMON)


@FAMILIES
def test_eagerly(cases):
    checks.assert_as_standard(cases, checks.evaluate_raw(cases, xp, checks.inputs_of(cases)))


@FAMILIES
@pytest.mark.parametrize("sizes", ["known", "unknown"])
def test_in_a_graph(cases, sizes):
    graph, feeds, outputs = checks.graph_of(cases, is_known=sizes == "known")
    session = of.Session(graph)
    results = [session.run(values, feeds) for values in outputs]
    checks.assert_as_standard(cases, results)
    for case, values, arrays in zip(cases, outputs, results, strict=True):
        for value, array in zip(values, arrays, strict=True):
            assert value.shape.rank == len(array.shape), case
            assert value.shape.is_known or sizes == "unknown" or "nonzero" in case, case


def test_each_function_is_compared_or_refused_by_name():
    compared = checks.functions_in(table.COMMON)
    for name in sorted(checks.STANDARD_FUNCTIONS - compared - checks.ABOUT_DTYPES):
        with pytest.raises(NotCoveredError, match=rf"xp\.{name} is not covered over opforge's"):
            getattr(xp, name)
        assert not hasattr(xp, name)


def test_the_role_gives_the_namespace():
    assert operators.apply("array_api") is xp
    assert xp.asarray(1).__array_namespace__() is xp


NAMES = [*table.INTEGERS, "bool", "float32", "float64", "complex64", "complex128"]
KINDS = ["bool", "signed integer", "unsigned integer", "integral", "real floating", "numeric"]


@pytest.mark.parametrize("name", NAMES)
def test_dtypes_relate_as_in_the_standard(name):
    ours, theirs = getattr(xp, name), getattr(array_api_strict, name)
    for kind in [*KINDS, "complex floating", ("bool", "integral")]:
        assert xp.isdtype(ours, kind) == array_api_strict.isdtype(theirs, kind)
    for other in NAMES:
        pair = theirs, getattr(array_api_strict, other)
        assert xp.can_cast(ours, getattr(xp, other)) == array_api_strict.can_cast(*pair), other
        try:
            wanted = array_api_strict.result_type(*pair)
        except TypeError:  # the standard leaves it open
            continue
        assert getattr(array_api_strict, xp.result_type(ours, other).name) == wanted
    if name != "bool":
        function = "iinfo" if "int" in name else "finfo"
        found = getattr(xp, function)(xp.zeros(1, dtype=ours))._asdict()
        found["dtype"] = getattr(array_api_strict, found["dtype"].name)
        assert found == vars(getattr(array_api_strict, function)(theirs))


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        ("p * float16", "float16"),
        ("int64 * float16", "float16"),
        ("float16 + bfloat16", "float32"),
        ("i * 0.5", "float32"),
        ("i / j", "float32"),
        ("xp.mean(i)", "float32"),
        ("xp.sum(p)", "int64"),
        ("xp.zeros(2)", "float32"),
        ("xp.asarray([0.5])", "float32"),
        ("xp.linspace(0, 1, 2)", "float32"),
        ("xp.where(p, 1.0, 0)", "float32"),
        ("xp.clip(uint8, -1, 300)", "uint8"),
        ("xp.clip(single, x)", "float32"),
        ("float16 * xp.sqrt(2.0)", "float16"),
    ],
)
def test_dtypes_that_the_standard_leaves_open(case, dtype):
    [[result]] = checks.evaluate_raw([case], xp, checks.inputs_of([case]))
    assert of.dtype_of(result) == dtype


@pytest.mark.parametrize("key", table.NUMPYS_KEYS)
def test_indexing_beyond_the_standard_follows_numpy(key):
    case = f"cube[{key}]"
    [[found]] = checks.evaluate_raw([case], xp, table.INPUTS)
    np.testing.assert_array_equal(found, *checks.evaluate(case, np, table.INPUTS), strict=True)


def test_corners_that_array_api_strict_cannot_show():
    x = xp.asarray([1, 2, 3])
    assert np.asarray(xp.isin(x, 2, invert=True).raw).tolist() == [True, False, True]
    assert np.asarray(xp.repeat(x, xp.asarray([2, 0, 1])).raw).tolist() == [1, 1, 3]
    assert bool(xp.astype(xp.asarray(1j), xp.bool))
    assert float(xp.cumulative_sum(xp.ones(4096, dtype=xp.float16))[-1]) == 4096


def test_numpys_values_and_pythons_protocols():
    x = y = xp.asarray([1.0, 2.0])
    y += np.float32([2, 4]) * x * np.sqrt(4.0)
    assert y.dtype == xp.float32
    assert [float(item) for item in (*x, *y)] == [1, 2, 5, 18]
    assert (len(x), x.size, int(x[1]), complex(x[0]), "ab"[xp.asarray(1)]) == (2, 2, 2, 1, "b")
    assert x not in (None,)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("xp.linalg.norm(x)", "xp.linalg is not covered"),
        ("x.__setitem__(0, 1.0)", "item assignment is not covered"),
        ("x[x > 0]", "indexing by a boolean mask is not covered"),
        ("i & j", "xp.bitwise_and of int32 is not covered"),
        ("xp.sinh(z)", "xp.sinh of complex64 is not covered"),
        ("p + q", "xp.add takes numeric arrays, not bool"),
        ("xp.where(i, x, y)", "xp.where takes bool arrays, not int32"),
        ("int64 + uint64", "int64 and uint64 have no common dtype"),
        ("uint8 + 300", "300 does not fit uint8"),
        ("x * [1.0]", "expected an array or a number, not [1.0]"),
        ("xp.asarray(None)", "xp.asarray cannot make an array of None"),
        ("xp.astype(z, xp.float32)", "complex64 cannot become float32"),
        ("xp.sum(x, axis=2)", "axis 2 is out of range for an array of rank 2"),
        ("xp.sum(x, axis=(0, -2))", "name one axis twice"),
        ("xp.max(empty, axis=0)", "xp.max has no element to choose"),
        ("xp.cumulative_sum(x)", "xp.cumulative_sum needs an axis"),
        ("xp.reshape(x, (5, -1))", "cannot give Array(float64, [4, 3]) the shape (5, -1)"),
        ("xp.squeeze(x, 0)", "does not have size 1"),
        ("xp.broadcast_to(x, (1, 3))", "does not broadcast to [1, 3]"),
        ("x @ y", "xp.matmul: the axes [-1] of Array(float64, [4, 3]) do not match"),
        ("xp.vecdot(x, x[:, :1])", "do not match"),
        ("cube.T", ".T needs a matrix"),
        ("x[4]", "index 4 is out of range for an axis of size 4"),
        ("x[[0, -5]]", "index -5 is out of range for an axis of size 4"),
        ("x[0, 0, 0]", "too few axes for 3 indices"),
        ("x[0.5]", "an index must be made of integers"),
        ("bool(x)", "a condition needs an array with no axes"),
        ("x.__array__()", "NumPy cannot take"),
    ],
)
def test_errors(case, message):
    with pytest.raises(of.ValidationError, match=re.escape(message)):
        checks.evaluate_raw([case], xp, checks.inputs_of([case]))


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_beyond_its_axis_does_not_reach_another_row(index):
    x, indices = xp.wrap(table.INPUTS["x"]), xp.asarray([[0], [index], [0], [0]])
    with pytest.raises(of.KernelError):
        xp.take_along_axis(x, indices)
