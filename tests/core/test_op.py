import inspect
import pickle
import pydoc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opforge as of
from declaring import both_ways, declare, eagerly, in_graph, raises, unary


def test_the_signature_has_inputs_then_required_attrs_then_defaults():
    op = declare(
        attrs=["T: type", "k: int = 2", "N: int", "from: string", "name: string = 'n'"],
        inputs=["in: N * T"],
    ).doc("Does things.")
    signature = "(in_, from_, k=2, name_='n', *, T=None, N=None, name=None)"
    assert str(inspect.signature(op)) == signature
    page = pydoc.render_doc(op, renderer=pydoc.plaintext)
    assert all(part in page for part in ("My" + signature, "Does things.", "in: N * T"))


@both_ways
def test_attrs_may_be_called_like_python_words(call):
    words = ["from", "lambda", "name", "type", "self", "call"]
    op = unary(
        lambda x, *, from_, lambda_, name_, type, self, call: x + from_ + name_ + type + self,
        *(f"{word}: int = 1" for word in words),
    )
    assert call(op, np.zeros(()), from_=10, name_=100) == 112
    assert op(np.zeros(()), self=5) == 8
    assert [attr.name for attr in op.op_def.attrs[1:]] == words


@pytest.mark.parametrize(
    ("args", "keywords", "message"),
    [
        ((), {}, "no value was given for input 'x: T'"),
        ((1,), {}, "no value was given for attr 'axis: int'"),
        ((1, 2, 3), {}, "1 positional argument too many"),
        ((1,), {"axes": 1}, "Did you mean 'axis'?"),
        ((None, 1), {}, "input x: None is not an array"),
    ],
)
def test_bad_calls(args, keywords, message):
    with raises(of.ValidationError, "My: ", message):
        unary(lambda x: x, "axis: int")(*args, **keywords)


def test_a_result_has_the_kind_of_its_inputs():
    op = unary(lambda x: x + 1)
    kinds = [type(op(x)) for x in (np.ones(1), of.Tensor([1]), [1], np.float32(1))]
    assert kinds == [np.ndarray, of.Tensor, of.Tensor, np.ndarray]
    with of.Graph():
        assert {type(op(x)) for x in (np.ones(1), of.Tensor([1]), [1])} == {of.Value}


def test_several_outputs_are_a_named_tuple_that_pickles():
    op = declare(attrs=["N: int = 1"], outputs=["in: int32", "rest: N * int32"])
    op.kernel(lambda *, N: (np.int32(1), [np.int32(2)] * N))
    result = pickle.loads(pickle.dumps(op(2)))
    assert (result.in_.item(), [x.item() for x in result.rest]) == (1, [2, 2])


def test_a_sealed_op_cannot_change():
    op = unary(lambda x: x)
    with raises(of.RegistrationError, "My cannot be changed", "declaring.py"):
        op.attr("late: int = 0")


def test_a_deprecated_op_warns_its_caller_each_time():
    op = unary().deprecated("Use Other.")
    op.kernel(lambda x: x)
    with pytest.warns(DeprecationWarning, match="My is deprecated. Use Other.") as caught:
        op(op(np.ones(1)))
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_kernels_run_outside_any_graph():
    inner = unary(lambda x: x + 1)
    outer = unary(lambda x: inner(x))
    with of.Graph() as graph:
        assert of.Session(graph).run(outer(1)) == 2
    assert len(graph.nodes) == 2


def test_threads_may_call_while_kernels_are_registered():
    op = unary(lambda x, *, n: x + n, "n: int")

    def work(n):
        op.kernel(n=n)(lambda x: x - n)
        return {op(np.zeros(()), n).item() for _ in range(20)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(40))) == [{-n} for n in range(40)]


SCALE = declare(
    attrs=["T: {int32, float, double}", "k: int >= 0 < 4 = 1", "mode: {'add', 'fail'} = 'add'"],
    inputs=["x: T[..., d]", "w: T[d]"],
    outputs=["y: T[..., d]"],
)
SCALE.kernel(T=["int32", "float"])(lambda x, w, *, k, mode: x * w + {"add": k}[mode])

small_arrays = hnp.arrays(
    st.sampled_from(["f4", "f4", "i4", "f8", "?"]),
    st.sampled_from([(), (0,), (2,), (2,), (3, 2), (1, 0)]),
    elements={"min_value": -9, "max_value": 9},
)
operands = small_arrays | small_arrays.map(np.ndarray.tolist) | small_arrays.map(of.Tensor)
attrs = st.fixed_dictionaries(
    {},
    optional={
        "k": st.sampled_from([0, 1, 3, 4, True, 1.0, np.int8(2)]),
        "mode": st.sampled_from(["add", "add", "fail", "ad"]),
        "T": st.sampled_from([None, "float", np.int32]),
    },
)


@settings(max_examples=400)
@given(operands, operands, attrs)
def test_eager_and_graph_agree_on_values_and_errors(x, w, attrs):
    def outcome(call):
        try:
            result = np.asarray(call(SCALE, x, w, **attrs))
        except of.OpForgeError as error:
            return type(error), error.op, Exception.__str__(error)  # only a graph has a node
        return result.dtype, result.shape, result.tolist()

    assert outcome(eagerly) == outcome(in_graph)
