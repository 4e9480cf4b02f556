"""What was prepared for one call serves another only if it would be prepared in the same way."""

import itertools
import sys

import numpy as np
import pytest

import opforge as of
from declaring import declare

A = np.float32([[1, 2], [3, 4]])
READ_ONLY = np.broadcast_to(A, A.shape)
INPUTS = [
    *(A, A[0], A.astype(">f4"), A.astype("int32"), READ_ONLY, np.ma.array(A), A.view(np.recarray)),
    *(of.Tensor(A), of.Tensor([1, 2]), np.float32(2), np.int32(2), np.array(2.0, "float32")),
    *(2, 2**40, -1, 2.0, 2.5, -0.0, True, 1j, "a", b"a", None, range(0), range(2)),
    *([1, 2], [1, 2.5], [1, 2**40], [True, False], [[1, 2], [3]], [], [[]], (1, 2), [A[0], A[1]]),
    *([np.float32(1), 2], [np.float32(1), np.float32(2)], np.array(["a"]), np.array([1], object)),
]


def outcome(op, *args):
    try:
        result = op(*args)
    except of.OpForgeError as error:
        return type(error), str(error)
    return type(result), repr(np.asarray(result))


def second_of_two():
    op = declare(attrs=["T: type"], inputs=["x: T[...]", "y: T[...]"], outputs=["z: T[...]"])
    op.kernel(lambda x, y: np.broadcast_arrays(x, y)[1])
    return op, lambda x, y: (x, y)


def last_of_a_list():
    op = declare(attrs=["N: int", "T: type"], inputs=["xs: N * T"], outputs=["z: T"])
    op.kernel(lambda xs: xs[-1])
    return op, lambda x, y: ([x, y],)


def with_a_ref():
    op = declare(attrs=["T: type"], inputs=["x: T", "y: Ref(T)"], outputs=["z: T"])
    op.kernel(lambda x, y: y)
    return op, lambda x, y: (x, y)


@pytest.mark.parametrize("make", [second_of_two, last_of_a_list, with_a_ref])
def test_earlier_calls_change_nothing(make):
    (op, arrange), pairs = make(), list(itertools.product([A, of.Tensor([1, 2]), 2, []], INPUTS))
    fresh = [outcome(make()[0], *arrange(*pair)) for pair in pairs]
    assert [outcome(op, *arrange(*pair)) for pair in pairs] == fresh
    assert [outcome(op, *arrange(*pair)) for pair in reversed(pairs)] == fresh[::-1]


@pytest.mark.parametrize("length", [0, 1, 8, 9, 300])
def test_lists_of_any_length_are_protected_and_checked(length):
    op = declare(attrs=["N: int >= 0"], inputs=["xs: N * float[n]"], outputs=["y: bool[]"])
    op.kernel(lambda xs: np.array(any(x.flags.writeable for x in xs)))
    for _ in range(2):
        assert not op([np.ones(2, "float32")] * length)
    if length > 1:
        with pytest.raises(of.ValidationError, match=r"n is 2 in xs\[0\] but 3"):
            op([np.ones(2, "float32")] * (length - 1) + [np.ones(3, "float32")])


@pytest.mark.parametrize("length", [2, 9])
def test_a_result_is_no_ref_from_a_list(length):
    op = declare(attrs=["N: int"], inputs=["xs: Ref(N * float)"], outputs=["y: float"])
    op.kernel(lambda xs: xs[-1])
    arrays = [np.ones(2, "float32") for _ in range(length)]
    assert not any(np.shares_memory(op(arrays), arrays[-1]) for _ in range(2))


@pytest.mark.parametrize("size", [1, 1000])
def test_an_input_that_decides_a_shape_is_read_in_every_call(size):
    op = declare(inputs=["n: int32"], outputs=["y: float"])
    op.shape_fn(lambda n, n_value: [int(n_value[-1])]).kernel(lambda n: np.ones(2, "float32"))
    sizes = np.full(size, 2, "int32")
    op(sizes)
    sizes[-1] = 3
    with pytest.raises(of.KernelError, match=r"returned shape \[2\] .* must be \[3\]"):
        op(sizes)


CALLS = {
    "arrays": lambda: of.ops.mul(A, A),
    "literal": lambda: of.ops.mul(A, 2),
    "list": lambda: of.ops.concat_v2([A, A], 0),
    "sizes": lambda: of.ops.reshape(A, [4]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_repeated_call_is_neither_bound_nor_dispatched_again(call):
    modules = set()
    call()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals["__name__"]))
    try:
        call()
    finally:
        sys.setprofile(None)
    assert "opforge.generated" in modules
    assert not [
        name for name in modules if name.startswith(("opforge.binding", "opforge.dispatch.t"))
    ]
