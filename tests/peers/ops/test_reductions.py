"""Reductions, rankings and running totals, against TensorFlow."""

import numpy as np
import pytest

from tensorflow_comparison import NUMERICALLY, both_refuse, compare, random_array

FLOATS = ["bfloat16", "float16", "float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
REALS = FLOATS + INTEGERS
NUMBERS = [*REALS, "complex64", "complex128"]
DTYPES = {
    **dict.fromkeys(["Sum", "Mean", "Prod"], NUMBERS),
    **dict.fromkeys(["Max", "Min"], REALS),
    **dict.fromkeys(["All", "Any"], ("bool",)),
}
NAN, INF = np.nan, np.inf


def sample(shape, dtype="float32"):
    return random_array(np.random.default_rng(11), shape, dtype)


def sample_for(name, shape):
    return sample(shape, "bool" if name in ("All", "Any") else "float64")


@pytest.mark.parametrize(("name", "dtype"), [(n, d) for n in DTYPES for d in DTYPES[n]])
def test_reductions_of_each_dtype(name, dtype):
    compare(name, sample((3, 4), dtype), 1)
    compare(name, sample((0, 2), dtype), 0)


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("keep_dims", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 3, 4), np.int32(-2)),
        ((2, 3, 4), np.int64([2, 0])),
        ((2, 1, 4), np.int32([-1, 0, 1])),
        ((2, 3), np.int32([])),
        ((), np.int32([])),
        ((1, 0, 10), np.int32([2])),
        ((1, 0, 10), np.int32([0, 1])),
    ],
)
def test_reductions_over_varied_axes(name, keep_dims, shape, axes):
    compare(name, sample_for(name, shape), axes, keep_dims=keep_dims)


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize(("shape", "axes"), [((2, 3), 2), ((2, 3), -3), ((2, 3), [0, -2]), ((), 0)])
def test_reductions_refuse_bad_axes(name, shape, axes):
    both_refuse(name, sample_for(name, shape), axes)


@pytest.mark.parametrize("name", ["Sum", "Mean", "Prod", "Max", "Min"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_reductions_of_nan_and_infinity(name, dtype):
    x = np.array([[1, NAN, 2], [INF, -INF, 0], [INF, 1, 2], [-INF] * 3]).astype(dtype)
    compare(name, x, 1, gradients=False)


@pytest.mark.parametrize("name", ["Sum", "Mean", "Prod", "Cumsum", "Cumprod"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_overflow(name, dtype):
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    compare(name, np.array([[greatest] * 3, [least, least + 1, least + 3]], dtype), 1)


@pytest.mark.parametrize("name", ["Prod", "Max", "Min"])
def test_gradients_at_zeros_and_ties(name):
    compare(name, np.float32([[0, 2, 2], [0, 0, 3], [1, 1, 1]]), 1)


@pytest.mark.parametrize("name", ["ArgMax", "ArgMin"])
class TestArgReductions:
    @pytest.mark.parametrize("dtype", [*REALS, "bool"])
    def test_each_dtype(self, name, dtype):
        compare(name, sample((3, 9), dtype), -1)

    def test_axes_and_index_types(self, name):
        compare(name, sample((2, 3, 4)), np.int64(1), output_type="int32")
        compare(name, sample((5,)), 0)
        compare(name, sample((0, 2)), 1)

    @pytest.mark.parametrize("dtype", FLOATS)
    def test_nan_is_passed_over(self, name, dtype):
        x = np.array([[NAN, 1, 2], [1, NAN, 0], [NAN] * 3, [NAN, INF, -INF], [INF] * 3])
        compare(name, x.astype(dtype), 1)

    @pytest.mark.parametrize(("shape", "axis"), [((0, 2), 0), ((2,), 1), ((), 0), ((2,), [0])])
    def test_refusals(self, name, shape, axis):
        both_refuse(name, sample(shape), axis)


@pytest.mark.parametrize("dtype", REALS)
def test_top_k_of_each_dtype(dtype):
    compare("TopKV2", sample((3, 20), dtype), 7)


@pytest.mark.parametrize(
    ("shape", "k"), [((5,), 5), ((5,), 1), ((2, 3, 4), 2), ((2, 3), 0), ((0, 3), 2), ((2, 0), 0)]
)
def test_top_k_shapes(shape, k):
    # TensorFlow's gradient divides by the last size, and fails where there are no elements.
    compare("TopKV2", sample(shape), k, gradients=(k > 0 and 0 not in shape) or NUMERICALLY)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
@pytest.mark.parametrize("k", [0, 1, 2, 5, 16, 39, 40])
def test_unsorted_top_k_has_the_same_order(k, dtype):
    compare("TopKV2", sample((2, 8, 40), dtype), k, sorted=False, gradients=k > 0 or NUMERICALLY)
    compare("TopKV2", sample((0, 40), dtype), k, sorted=False, gradients=NUMERICALLY)


@pytest.mark.parametrize("index_type", ["int16", "int64"])
def test_top_k_index_types(index_type):
    compare("TopKV2", sample((2, 5), "int32"), np.int32(3), index_type=index_type)


@pytest.mark.parametrize(("shape", "k"), [((3,), 4), ((3,), -1), ((), 0), ((3,), [1])])
def test_top_k_refusals(shape, k):
    both_refuse("TopKV2", sample(shape), k)


@pytest.mark.parametrize("name", ["Cumsum", "Cumprod"])
class TestScans:
    @pytest.mark.parametrize("dtype", NUMBERS)
    def test_each_dtype(self, name, dtype):
        compare(name, sample((2, 4), dtype), 1)

    @pytest.mark.parametrize("exclusive", [False, True])
    @pytest.mark.parametrize("reverse", [False, True])
    def test_options(self, name, exclusive, reverse):
        for shape, axis in [((2, 3, 4), -2), ((1,), 0), ((2, 0), np.int64(1))]:
            compare(name, sample(shape, "float64"), axis, exclusive=exclusive, reverse=reverse)

    def test_infinity_stays_out_of_its_own_exclusive_total(self, name):
        compare(name, np.float32([1, INF, -INF, 0]), 0, exclusive=True, gradients=False)

    @pytest.mark.parametrize(("shape", "axis"), [((2,), 1), ((2,), -2), ((), 0), ((2,), [0])])
    def test_refusals(self, name, shape, axis):
        both_refuse(name, sample(shape), axis)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_segment_sum_of_each_dtype(dtype):
    compare("UnsortedSegmentSum", sample((5, 2), dtype), [3, 0, -1, 3, -7], 5)


@pytest.mark.parametrize(
    ("shape", "ids", "count"),
    [
        ((2, 2, 3), np.int64([[1, 0], [-(2**40), 1]]), np.int64(2)),
        ((2, 2), np.int16([[1, 0], [1, 1]]), 3),
        ((2, 3), np.int32(1), 2),
        ((0, 3), np.int32([]), 2),
        ((2, 0), np.int32([0, 1]), 2),
    ],
)
def test_segment_sum_shapes(shape, ids, count):
    gradients = NUMERICALLY if ids.dtype == np.int16 else True
    compare("UnsortedSegmentSum", sample(shape), ids, count, gradients=gradients)


@pytest.mark.parametrize(("ids", "count"), [([0, 2], 2), ([0], 2), ([0, 1], -1), ([0, 1], [2])])
def test_segment_sum_refusals(ids, count):
    both_refuse("UnsortedSegmentSum", sample((2, 3)), ids, count)
