"""The ops that make, measure and rearrange tensors, against TensorFlow."""

import numpy as np
import pytest

from tensorflow_comparison import NUMERICALLY, both_refuse, compare, random_array

NONE = np.int32([])
NO_PAIRS = np.zeros((0, 2), np.int32)


class Of:
    """Stands for random data of some shape, in whichever dtype the test is about."""

    def __init__(self, *shape):
        self.shape = shape

    def __repr__(self):
        return f"Of{self.shape}"


def call(name, *inputs, **attrs):
    return pytest.param(name, inputs, attrs, id=f"{name}{inputs}{attrs or ''}".replace(" ", ""))


def with_data(inputs, dtype):
    rng = np.random.default_rng(5)

    def fill(item):
        if isinstance(item, Of):
            return random_array(rng, item.shape, dtype)
        return list(map(fill, item)) if isinstance(item, list) else item

    return list(map(fill, inputs))


ANY_DTYPE = [
    call("Shape", Of(2, 3)),
    call("Size", Of(2, 3)),
    call("Rank", Of(2, 3)),
    call("EnsureShape", Of(2, 3), shape=[None, 3]),
    call("Reshape", Of(2, 3), [3, -1]),
    call("Squeeze", Of(1, 1)),
    call("ExpandDims", Of(), 0),
    call("Transpose", Of(2, 3, 4), [2, 0, 1]),
    call("BroadcastTo", Of(2, 1), [3, 2, 4]),
    call("Tile", Of(2, 3), [2, 3]),
    call("Fill", [2, 3], Of()),
    call("ZerosLike", Of(2, 3)),
    call("Pack", [Of(), Of()]),
    call("Unpack", Of(3), num=3),
    call("ConcatV2", [Of(2, 1), Of(2, 0), Of(2, 3)], -1),
    call("Split", 1, Of(2, 6), num_split=3),
    call("SplitV", Of(2, 6), [1, -1, 0], -1, num_split=3),
    call("Slice", Of(3, 4), [1, 1], [2, -1]),
    call("StridedSlice", Of(3), [-1], [0], [1], shrink_axis_mask=1),
    call("GatherV2", Of(3), 1, 0),
    call("GatherV2", Of(2, 3), [2, 0], 1, batch_dims=1),
    call("ReverseV2", Of(2, 3, 4), [0, -1]),
    call("Pad", Of(2, 3), [[1, 0], [2, 1]]),
    call("MirrorPad", Of(2, 3), [[1, 0], [2, 2]], mode="REFLECT"),
    call("DepthToSpace", Of(2, 1, 3, 8), block_size=2),
    call("SpaceToDepth", Of(2, 3, 6, 2), block_size=3),
]

# TensorFlow gives their scalar inputs no gradient. We do, and tests/ops checks it.
WITH_SCALARS = [
    call("PadV2", Of(2, 3), [[1, 0], [2, 1]], Of()),
    call("PadV2", Of(), NO_PAIRS, Of()),
    call("OneHot", [[0, 2], [-1, 3]], 3, Of(), Of()),
    call("OneHot", np.uint8([[0, 255], [1, 1]]), 300, Of(), Of(), axis=1),
    call("OneHot", np.int8([0, -2]), 2, Of(), Of(), axis=0),
    call("OneHot", np.int64(1), 2, Of(), Of()),
    call("OneHot", [1], 0, Of(), Of()),
    call("OneHot", NONE, 2, Of(), Of()),
]

EDGES = [
    call("Shape", Of(), out_type="int64"),
    call("Size", Of(1, 0, 10), out_type="int64"),
    call("Rank", Of()),
    call("OnesLike", Of(2, 0)),
    call("Reshape", Of(1, 1), NONE),
    call("Reshape", Of(2, 3), -1),
    call("Reshape", Of(), np.int64([1, -1])),
    call("Reshape", Of(0, 3), [5, -1]),
    call("Reshape", Of(0, 3, 4), [0, -1]),
    call("Reshape", Of(0, 3, 4), [0, 5, -1]),
    call("Squeeze", Of(1, 2, 1, 0), squeeze_dims=[-2]),
    call("Squeeze", Of(1, 2), squeeze_dims=[0, -2]),
    call("Squeeze", Of()),
    call("ExpandDims", Of(2, 3), -1),
    call("ExpandDims", Of(2, 3), -3),
    call("ExpandDims", Of(2, 0), np.int64([2])),
    call("Transpose", Of(2, 0, 4), np.int64([1, 2, 0])),
    call("Transpose", Of(), NONE),
    call("InvertPermutation", np.int64([3, 0, 2, 1])),
    call("BroadcastTo", Of(), NONE),
    call("BroadcastTo", Of(), np.int64([2, 3])),
    call("BroadcastTo", Of(1, 3), [2, 0, 3]),
    call("BroadcastGradientArgs", [2, 1, 1], [1, 3]),
    call("BroadcastGradientArgs", [2, 1], [2, 1]),
    call("BroadcastGradientArgs", np.int64([]), np.int64([1, 0])),
    call("Tile", Of(), NONE),
    call("Tile", Of(2, 1, 3), np.int64([1, 4, 1])),
    call("Tile", Of(2, 3), [0, 2]),
    call("Fill", NONE, Of()),
    call("Fill", np.int64([2, 0]), Of()),
    call("Pack", [Of(2, 3)], axis=-1),
    call("Pack", [Of(2, 0), Of(2, 0), Of(2, 0)], axis=-2),
    call("Unpack", Of(2, 3, 4), num=3, axis=-2),
    call("Unpack", Of(0, 2), num=0),
    call("ConcatV2", [Of(2, 3), Of(1, 3)], np.int64(0)),
    call("ConcatV2", [Of(0, 3), Of(0, 1)], 1),
    call("Split", -2, Of(2, 3), num_split=1),
    call("Split", 0, Of(0, 3), num_split=2),
    call("SplitV", Of(4, 2), np.int64([3, 1]), 0, num_split=2),
    call("SplitV", Of(4), [4], 0, num_split=1),
    call("Slice", Of(2, 3), np.int64([2, 0]), np.int64([0, -1])),
    call("Slice", Of(), NONE, NONE),
    call("GatherV2", Of(4, 2), np.int64([[3, 3], [0, 3]]), np.int64(0)),
    call("GatherV2", Of(2, 3, 4), [[2, 2, 0]], -2),
    call("GatherV2", Of(2, 3), NONE, 1),
    call("GatherV2", Of(2, 0), [1], 0),
    call("GatherV2", Of(2, 3, 4, 2), [[[3, 3]], [[0, 1]]], 2, batch_dims=1),
    call("GatherV2", Of(2, 1, 4), [[[3, 3]], [[0, 1]]], 2, batch_dims=2),
    call("GatherV2", Of(2, 3), [[2], [0]], 1, batch_dims=-1),
    call("ReverseV2", Of(2, 3), NONE),
    call("ReverseV2", Of(), NONE),
    call("ReverseV2", Of(2, 0), np.int64([1])),
    call("Pad", Of(), NO_PAIRS),
    call("Pad", Of(0, 2), np.int64([[1, 1], [0, 0]])),
    call("MirrorPad", Of(2, 3), np.int64([[2, 2], [3, 1]]), mode="SYMMETRIC"),
    call("MirrorPad", Of(0, 2), [[0, 0], [1, 2]], mode="SYMMETRIC", gradients=NUMERICALLY),
    call("MirrorPad", Of(), NO_PAIRS, mode="REFLECT"),
    call("DepthToSpace", Of(0, 2, 2, 9), block_size=3),
    call("SpaceToDepth", Of(1, 0, 2, 3), block_size=2),
    call("SpaceToBatchND", Of(2, 3, 4, 2), [2, 3], [[0, 1], [1, 1]]),
    call("SpaceToBatchND", Of(1, 4), np.int64([2]), np.int64([[2, 0]])),
    call("SpaceToBatchND", Of(0, 2, 3), [2], [[0, 0]]),
    call("SpaceToBatchND", Of(2, 3), NONE, NO_PAIRS),
    call("BatchToSpaceND", Of(12, 2, 2, 2), [2, 3], [[0, 1], [1, 1]]),
    call("BatchToSpaceND", Of(2, 3), np.int64([2]), np.int64([[3, 3]])),
    call("StridedSliceGrad", [3, 4], [2, 3], [3, 0], [1, -2], Of(2), shrink_axis_mask=1),
]

REFUSED = [
    call("EnsureShape", Of(2, 3), shape=[None, 2]),
    call("Reshape", Of(2, 3), [4, -1]),
    call("Reshape", Of(2, 3), [5]),
    call("Reshape", Of(2, 3), [-1, -1]),
    call("Reshape", Of(2, 3), [-2, 3]),
    call("Reshape", Of(2, 3), [0, -1]),
    call("Reshape", Of(2, 3), [[2, 3]]),
    call("Squeeze", Of(1, 2), squeeze_dims=[1]),
    call("Squeeze", Of(1, 2), squeeze_dims=[2]),
    call("ExpandDims", Of(2), 2),
    call("ExpandDims", Of(2), -3),
    call("ExpandDims", Of(2), [0, 1]),
    call("Transpose", Of(2, 3), [0, 0]),
    call("Transpose", Of(2, 3), [0, 2]),
    call("Transpose", Of(2, 3), [0]),
    call("InvertPermutation", [-1, 0]),
    call("InvertPermutation", [1, 1]),
    call("BroadcastTo", Of(2, 3), [1, 3]),
    call("BroadcastTo", Of(1, 3), [3]),
    call("BroadcastTo", Of(1), [-1]),
    call("BroadcastGradientArgs", [2], [3]),
    call("Tile", Of(2, 3), [2]),
    call("Tile", Of(2), [-1]),
    call("Fill", [-1], Of()),
    call("Fill", [2], Of(2)),
    call("Range", 0, 5, -1),
    call("Range", 5, 0, 1),
    call("Range", 0, 0, 0),
    call("Range", 0.0, np.inf, 1.0),
    call("Range", 0.0, np.nan, 1.0),
    call("OneHot", [1], -1, Of(), Of()),
    call("OneHot", [1], 2, Of(), Of(), axis=2),
    call("OneHot", [1], 2, Of(), Of(), axis=-2),
    call("OneHot", [1], 2, Of(2), Of()),
    call("Pack", [Of(2), Of(3)]),
    call("Pack", [Of(2)], axis=2),
    call("Unpack", Of(2, 3), num=3),
    call("Unpack", Of(), num=1),
    call("ConcatV2", [Of(), Of()], 0),
    call("ConcatV2", [Of(2, 3), Of(0)], 0),
    call("ConcatV2", [Of(2, 3), Of(0, 2)], 0),
    call("ConcatV2", [Of(2), Of(2)], -2),
    call("Split", 0, Of(3), num_split=2),
    call("Split", 1, Of(4), num_split=2),
    call("SplitV", Of(3), [1, 1], 0, num_split=2),
    call("SplitV", Of(3), [4, -1], 0, num_split=2),
    call("SplitV", Of(3), [-1, -1], 0, num_split=2),
    call("SplitV", Of(3), [5, -2], 0, num_split=2),
    call("SplitV", Of(3), [3], 0, num_split=2),
    call("Slice", Of(3), [-1], [1]),
    call("Slice", Of(3), [2], [2]),
    call("Slice", Of(3), [4], [-1]),
    call("Slice", Of(3), [0], [-2]),
    call("Slice", Of(3, 3), [0], [1]),
    call("StridedSlice", Of(3), [0], [1], [0]),
    call("StridedSlice", Of(3), [0], [1, 1], [1]),
    call("StridedSlice", Of(), [0], [1], [1]),
    call("StridedSlice", Of(3), [3], [4], [1], shrink_axis_mask=1),
    call("StridedSlice", Of(3), [-4], [4], [1], shrink_axis_mask=1),
    call("StridedSlice", Of(3), [1], [0], [-1], shrink_axis_mask=1),
    call("StridedSlice", Of(3), [0, 0], [1, 1], [1, 1], ellipsis_mask=3),
    call("StridedSliceGrad", [3], [0], [2], [1], Of(1)),
    call("GatherV2", Of(3), [-1], 0),
    call("GatherV2", Of(3), [0, 3], 0),
    call("GatherV2", Of(0, 2), [0], 0),
    call("GatherV2", Of(3), [0], 1),
    call("GatherV2", Of(), [0], 0),
    call("GatherV2", Of(2, 3), [[1], [3]], 1, batch_dims=1),
    call("GatherV2", Of(2, 3), [[1], [1]], 0, batch_dims=1),
    call("GatherV2", Of(2, 3), [[1]], 1, batch_dims=1),
    call("GatherV2", Of(2, 3, 4), [1, 1], 2, batch_dims=2),
    call("ReverseV2", Of(2, 3), [0, -2]),
    call("ReverseV2", Of(2, 3), [2]),
    call("ReverseV2", Of(2, 3), 0),
    call("Pad", Of(2), [[-1, 0]]),
    call("Pad", Of(2, 2), [[1, 1]]),
    call("PadV2", Of(2), [[1, 1]], Of(1)),
    call("MirrorPad", Of(2), [[2, 0]], mode="REFLECT"),
    call("MirrorPad", Of(0), [[0, 1]], mode="REFLECT"),
    call("MirrorPad", Of(2), [[0, 3]], mode="SYMMETRIC"),
    call("DepthToSpace", Of(1, 1, 1, 6), block_size=2),
    call("SpaceToDepth", Of(1, 2, 3, 1), block_size=2),
    call("SpaceToDepth", Of(2, 2, 1), block_size=2),
    call("SpaceToBatchND", Of(1, 3), [2], [[0, 0]]),
    call("SpaceToBatchND", Of(1, 3), [0], [[0, 0]]),
    call("SpaceToBatchND", Of(1, 3), [2], [[-1, 0]]),
    call("SpaceToBatchND", Of(2), [2], [[0, 0]]),
    call("BatchToSpaceND", Of(3, 1), [2], [[0, 0]]),
    call("BatchToSpaceND", Of(2, 3), [2], [[3, 4]]),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8", "complex64", "bool", "string"])
@pytest.mark.parametrize(("name", "inputs", "attrs"), ANY_DTYPE)
def test_varied_dtypes(name, inputs, attrs, dtype):
    compare(name, *with_data(inputs, dtype), **attrs)


@pytest.mark.parametrize("dtype", ["float16", "int64", "bool", "string"])
@pytest.mark.parametrize(("name", "inputs", "attrs"), WITH_SCALARS)
def test_scalars_that_fill(name, inputs, attrs, dtype):
    compare(name, *with_data(inputs, dtype), **attrs)


@pytest.mark.parametrize(("name", "inputs", "attrs"), EDGES)
def test_edges(name, inputs, attrs):
    compare(name, *with_data(inputs, "float64"), **attrs)


@pytest.mark.parametrize(("name", "inputs", "attrs"), REFUSED)
def test_refusals(name, inputs, attrs):
    both_refuse(name, *with_data(inputs, "float32"), **attrs)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_float_ranges_round_alike(dtype):
    rng = np.random.default_rng(2)
    for _ in range(20):
        start, steps = rng.integers(-30, 30) / 10, rng.integers(40)
        delta = rng.integers(1, 9) / rng.choice([-10, 10])
        bounds = np.array([start, start + steps * delta, delta]).astype(dtype)
        compare("Range", *bounds, tolerance=0)


@pytest.mark.parametrize(
    "bounds",
    [
        np.int32([3, 3, -1]),
        np.int32([10, -3, -4]),
        np.int32([-(2**31), 2**31 - 1, 2**30]),
        np.int64([2**62, 2**62 + 7, 3]),
    ],
)
def test_integer_ranges(bounds):
    compare("Range", *bounds)
