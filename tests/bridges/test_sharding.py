import pytest

import opforge as of
from opforge.bridges.sharding import Split, mapped_splits, splits_of
from opforge.core import derived_ops
from opforge.core.call import Call
from opforge.data.dtypes import as_dtype

FLOAT = as_dtype("float32")


def declare(*inputs, output="y: float[..., d]"):
    op = of.register_op("Op", registry=of.Registry()).batched().output(output)
    for spec in inputs:
        op.input(spec)
    return op


def bind(op):
    count = len(op.op_def.inputs)
    layout = op.op_def.input_layout([0] * count)
    return Call(op, [0] * count, layout.lengths, {}).bind([FLOAT] * count)


def scale():
    return declare("x: float[..., d]", "w: float[d]")


def derived(op, mode):
    if mode == "gradient":
        op.gradient_kernel(lambda ctx, dy: (dy, dy))
    else:
        op.jvp_kernel(lambda ctx, dx, dw: dx)
    return derived_ops.pack(getattr(op.derivative, f"{mode}_op"), bind(op).binding, [True, True])


def test_each_axis_of_the_batch_is_a_split():
    assert splits_of(bind(scale()), [(2, 3, 4), (4,)]) == [
        Split((0, None), (0,)),
        Split((1, None), (1,)),
    ]


def test_batches_line_up_from_the_right_and_a_broadcast_input_stays_whole():
    op = declare("a: float[..., d]", "b: float[c, ..., d]", output="y: float[d, ...]")
    assert splits_of(bind(op), [(2, 1, 1, 5, 4), (7, 3, 1, 5, 4)]) == [
        Split((0, None), (1,)),
        Split((None, 1), (2,)),
        Split((3, 3), (4,)),
    ]


def test_the_gradient_of_an_input_that_stays_whole_is_a_sum():
    dims = [(2, 4), (4,), (2, 4), (2, 4)]
    assert splits_of(derived(scale(), "gradient"), dims) == [Split((0, None, 0, 0), (0, None))]


def test_a_tangent_is_split_as_its_value_is():
    dims = [(2, 4), (4,), (2, 4), (2, 4), (4,)]
    assert splits_of(derived(scale(), "jvp"), dims) == [Split((0, None, 0, 0, None), (0,))]


def test_the_outline_of_an_unsaved_value_is_split_as_the_value_would_be():
    dims = [(2, 4, 0), (4,), (2, 4, 0), (2, 4)]
    call = derived(scale().saves("w"), "gradient")
    assert splits_of(call, dims) == [Split((0, None, 0, 0), (0, None))]


def test_a_surrogate_gradient_is_not_split():
    call = derived(scale().surrogate_gradient(), "gradient")
    assert splits_of(call, [(2, 4), (4,), (2, 4), (2, 4)]) == []


@pytest.mark.parametrize(
    "op",
    [
        scale().stateful(),
        scale().residual("total: float[]"),
        declare("x: float[..., d]", "w: float[d]", output="y: float[..., _k]"),
        declare("x: float[..., d]", "w: Ref(float[d])"),
    ],
    ids=["state", "residual", "size from data", "ref"],
)
def test_a_call_that_must_see_the_whole_batch_is_not_split(op):
    assert splits_of(bind(op), [(2, 4), (4,)]) == []


def test_a_map_adds_a_split_and_moves_the_axes_after_its_own():
    assert mapped_splits(bind(scale()), [(2, 3, 4), (4,)], [1, 0]) == [
        Split((1, 0), (0,)),
        Split((0, None), (1,)),
        Split((2, None), (2,)),
    ]
