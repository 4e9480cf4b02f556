"""The ops that make, measure and rearrange tensors, and the operators that are built on them."""

import numpy as np
import pytest

import opforge as of
from opforge import ops
from opforge_ops.arrays.repeating import sum_like

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def total(x):
    return ops.sum(ops.reshape(x, [-1]), 0)


def test_reshape_works_out_a_size_beside_a_zero():
    assert ops.reshape(np.zeros((0, 3, 4)), [0, -1]).shape == (0, 12)


def test_a_rank_that_no_array_can_have_is_refused_at_once():
    with of.Graph(), pytest.raises(of.ValidationError, match="at most 64 axes"):
        ops.fill(of.placeholder("int32", shape=[10**12]), 0.0)


@pytest.mark.parametrize("index", [-1, 3])
def test_gather_does_not_wrap_around(index):
    with pytest.raises(of.OpForgeError, match=rf"index {index} is outside \[0, 3\)"):
        ops.gather_v2([1, 2, 3], [0, index], 0)


def test_slice_does_not_clip():
    with pytest.raises(of.ValidationError, match="reaches 4 along axis 0, which has size 3"):
        ops.slice([1, 2, 3], [2], [2])


@pytest.mark.parametrize("text", ["a", b"a"])
def test_the_zero_of_a_string_is_empty_and_of_its_class(text):
    assert ops.pad([text], [[1, 0]]).tolist() == [text[:0], text]
    assert ops.zeros_like(text).item() == text[:0]


def test_a_broadcast_result_is_the_callers_own():
    result = ops.broadcast_to(np.int32([7]), [3])
    result[0] = 1
    assert result.tolist() == [1, 7, 7]


def test_range_of_a_narrow_type_spans_all_of_it():
    assert ops.range(*np.int8([-128, 127, 100])).tolist() == [-128, -28, 72]


def test_transpose_counts_axes_from_the_end():
    weights = CUBE.transpose(2, 0, 1)
    slope = of.grad(lambda x: total(ops.mul(ops.transpose(x, [-1, 0, -2]), weights)))
    np.testing.assert_array_equal(slope(CUBE), CUBE)


@pytest.mark.parametrize(
    ("name", "shape"), [("depth_to_space", (2, 8, 1, 3)), ("space_to_depth", (2, 3, 2, 4))]
)
def test_channels_first_agrees_with_channels_last(name, shape):
    x, op = np.arange(48).reshape(shape), getattr(ops, name)
    expected = op(x.transpose(0, 2, 3, 1), 2).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(op(x, 2, "NCHW"), expected)


def test_scalars_that_fill_have_gradients():
    one = np.float32(1)
    assert of.grad(lambda v: total(ops.pad_v2([1.0, 2.0], [[1, 2]], v)))(one) == 3
    assert of.grad(lambda v: total(ops.one_hot([0, 2, 7], 3, v, 0.0)))(one) == 2
    assert of.grad(lambda v: total(ops.one_hot([0, 2, 7], 3, 0.0, v)))(one) == 7


def test_pad_v2_passes_the_gradient_to_the_interior():
    slope = of.grad(lambda x: total(ops.mul(ops.pad_v2(x, [[1, 1]], 9.0), [1, 2, 3, 4])))
    assert slope(np.float32([0, 0])).tolist() == [2, 3]


@pytest.mark.parametrize("static", [None, [None, 3, 4]])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.reshape(x, [-1, 6]),
        lambda x: ops.transpose(x, [2, 0, 1]),
        lambda x: ops.tile(x, [2, 1, 2]),
        lambda x: ops.broadcast_to(x, [5, 2, 3, 4]),
        lambda x: ops.concat_v2([x, x], -3),
        lambda x: ops.split(-1, x, 2)[1],
        lambda x: ops.slice(x, [1, 0, 1], [-1, 2, 2]),
        lambda x: ops.strided_slice(x, *np.int16([[1], [0], [-1]])),
        lambda x: ops.gather_v2(x, [[3, 3], [0, 1]], -1, batch_dims=1),
        lambda x: ops.mirror_pad(x, [[1, 1], [0, 2], [0, 0]], "REFLECT"),
        lambda x: ops.top_k_v2(x, 2).values,
    ],
)
def test_gradients_keep_static_shapes_and_do_not_need_them(function, static):
    def loss(x):
        return total(ops.square(function(x)))

    with of.Graph() as graph:
        x = of.placeholder("float32", shape=static)
        [dx] = of.gradients(loss(x), [x])
    assert of.shape_of(dx).merge(static) == of.shape_of(dx)
    np.testing.assert_array_equal(of.Session(graph).run(dx, {x: CUBE}), of.grad(loss)(CUBE))


class TestSumLike:
    @pytest.mark.parametrize(
        "hide", [list, lambda shape: [None, *shape[1:]][: len(shape)], lambda shape: None]
    )
    @pytest.mark.parametrize("shape", [(), (4,), (3, 1), (1, 3, 1), (2, 3, 4), (1, 1, 1)])
    def test_it_undoes_broadcasting(self, shape, hide):
        with of.Graph() as graph:
            value = of.placeholder("float32", shape=hide(CUBE.shape))
            like = of.placeholder("float32", shape=hide(shape))
            result = sum_like(value, like)
        expected = np.zeros(shape, np.float32)
        owners = np.broadcast_to(np.arange(expected.size).reshape(shape), CUBE.shape)
        np.add.at(expected.reshape(-1), owners, CUBE)
        found = of.Session(graph).run(result, {value: CUBE, like: expected})
        np.testing.assert_array_equal(found, expected, strict=True)
        assert of.shape_of(result) == of.shape_of(like)

    def test_it_does_not_read_shapes_at_run_time_if_static_ones_decide(self):
        with of.Graph() as graph:
            value = of.placeholder("float32", shape=[None, None, 4])
            result = sum_like(value, of.placeholder("float32", shape=[1, 4]))
        assert of.Session(graph).run(result, {value: CUBE}).tolist() == [[60, 66, 72, 78]]

    def test_an_empty_axis_sums_to_zeros(self):
        assert sum_like(np.ones((0, 2)), np.ones((1, 2))).tolist() == [[0, 0]]


class TestIndexing:
    @pytest.mark.parametrize(
        "key",
        [
            (),
            ...,
            -1,
            None,
            np.s_[1, 2, np.int64(3)],
            np.s_[::-1, ..., None, 1],
            np.s_[:, 5:, -9:2],
            np.s_[None, ..., 3:0:-2],
            np.s_[: 10**30, -(10**30) :: 10**30],
        ],
        ids=str,
    )
    def test_a_graph_value_is_indexed_as_in_numpy(self, key):
        with of.Graph() as graph:
            result = of.constant(CUBE)[key]
        assert of.shape_of(result) == CUBE[key].shape
        np.testing.assert_array_equal(of.Session(graph).run(result), CUBE[key])

    def test_an_index_may_be_a_graph_value(self):
        with of.Graph() as graph:
            index = of.placeholder("int32", shape=[])
            result = of.constant(CUBE)[index, :, :index]
        assert of.shape_of(result) == [3, None]
        np.testing.assert_array_equal(of.Session(graph).run(result, {index: 1}), CUBE[1, :, :1])

    @pytest.mark.parametrize(
        ("key", "message"),
        [
            ([0, 1], "not a list"),
            (True, "not a bool"),
            (np.s_[0.5:], "not a float"),
            (np.int32([0]), r"not a tensor of int32 with shape \[1\]"),
            (2, "index 2 is out of range for an axis of size 2"),
            ((0, 0, 0, 0), "too few axes for 4 indices"),
            ((..., ...), "only one ellipsis"),
            (np.s_[::0], "must not be 0"),
        ],
    )
    def test_other_keys_are_refused(self, key, message):
        with of.Graph(), pytest.raises(of.ValidationError, match=message):
            of.constant(CUBE)[key]


def test_a_vector_of_one_item_does_for_some_scalars():
    assert ops.fill(np.int32([]), [7]).shape == ()
    assert ops.range([1], [4], [2]).tolist() == [1, 3]
    assert ops.concat_v2([[1], [2]], [0]).tolist() == [1, 2]
    for wrong in ([1, 2], [[1]], np.int32([])):
        with pytest.raises(of.ValidationError, match=r"value must have shape \[\] or \[1\]"):
            ops.fill([2], wrong)


def test_a_slice_keeps_the_name_of_a_size_that_it_takes_whole():
    with of.Graph():
        x = of.placeholder("float32", ["b", 4])
        assert x[:, :2].shape.named_dims == ("b", 2)
        assert x[::-1, None, 0].shape.named_dims == ("b", 1)
        assert x[1:].shape.named_dims == x[::2].shape.named_dims == (None, 4)
