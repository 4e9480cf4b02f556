import numpy as np
import pytest

import opforge as of
from planning import noise, planned

ops = of.ops
HALVES = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def cast(x, dtype):
    return np.asarray(x).astype(of.as_dtype(dtype).numpy)


def run(function, *inputs, **options):
    """The results and the plan's ops."""
    with of.Graph() as graph:
        feeds = {of.placeholder(x.dtype, [None, *x.shape[1:]]): x for x in inputs}
        fetches = function(*feeds)
    session = of.Session(graph, **options)
    return session.run(fetches, feeds), planned(session, fetches)


def network(x, dtype):
    def weights(*shape):
        return of.constant(cast(cast(noise(*shape) / 4, dtype), x.dtype))

    y = ops.relu(x @ weights(16, 32) + weights(32))
    y = ops.transpose(ops.reshape(y, [-1, 4, 8]), [0, 2, 1])
    centred = y - ops.mean(y, -1, keep_dims=True)
    y = centred * ops.rsqrt(ops.mean(ops.square(centred), -1, keep_dims=True) + 0.125)
    return ops.softmax(y @ ops.transpose(y, [0, 2, 1])) @ y


@HALVES
def test_a_network_is_fused_and_rounded_once(dtype):
    x = cast(noise(50, 16), dtype)
    exact, _ = run(lambda x: network(x, dtype), x.astype("float64"))
    found, plan = run(lambda x: network(x, dtype), x)
    stepwise, plain = run(lambda x: network(x, dtype), x, without="half_floats")
    assert found.dtype == stepwise.dtype == x.dtype
    assert (
        " ".join(plan) == "Cast FusedMatMul Reshape Transpose LayerNorm Transpose Attention Narrow"
    )
    assert "Narrow" not in plain
    errors = [abs(y.astype("float64") - exact) for y in (found, stepwise)]
    assert (errors[0] <= abs(exact) * float(of.as_dtype(dtype).limits.eps) / 2 + 1e-5).all()
    assert errors[0].mean() < errors[1].mean()


@HALVES
def test_a_users_cast_still_rounds(dtype):
    x = noise(100, dtype="float32")
    found, _ = run(lambda x: ops.cast(ops.cast(x * 3, dtype), "float32") * 2, x)
    np.testing.assert_array_equal(found, cast(x * 3, dtype).astype("float32") * 2)
    found, _ = run(lambda x: ops.cast(ops.cast(x, dtype) * 4, "float32"), x)
    np.testing.assert_array_equal(found, cast(x, dtype).astype("float32") * 4)


def test_all_readers_see_a_value_rounded_if_one_does():
    almost_one = np.float16([1 - 2**-10]), np.float16([1 + 2**-10])

    def guarded(a, b):
        y = a * b
        return ops.select_v2(y >= 1, ops.sqrt(y - 1), -1)

    assert run(guarded, *almost_one)[0] == [0]
    assert run(lambda a, b: [y := a * b, y - 1], *almost_one)[0] == [[1], [0]]
    assert run(lambda a, b: a * b - 1, *almost_one)[0] == [-(2**-20)]


def test_a_fed_value_is_used_as_it_is():
    with of.Graph() as graph:
        x = of.placeholder("float16", [2])
        inner = x * x
        y = inner + inner * inner
    assert of.Session(graph).run(y, {inner: np.float16([2, 3])}).tolist() == [6, 12]


def test_data_that_is_only_moved_stays_narrow():
    table, x = cast(noise(9, 4), "float16"), cast(noise(3, 4), "float16")

    def function(x):
        return ops.concat_v2([x, ops.gather_v2(table, ops.shape(x)[:1], 0) * 3], 0)

    found, plan = run(function, x)
    assert plan[-5:] == ["GatherV2", "Cast", "Mul", "Narrow", "ConcatV2"]
    np.testing.assert_array_equal(found, np.concatenate([x, table[3:4] * 3]), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.add_n([x, x * x, x]),
        lambda x: ops.split(1, ops.exp(x), 2),
        lambda x: ops.concat_v2([ops.sin(x), ops.cos(x)], 0)[::2],
        lambda x: ops.einsum([x, x], "nhwc,nhwd->cd"),
        lambda x: ops.max_pool(ops.conv2d(x, x[:2, :2], [1] * 4, "SAME"), [1] * 4, [1] * 4, "SAME"),
        lambda x: ops.fused_batch_norm_v3(x, *np.ones((4, 4), "float32"), is_training=True)[:3],
        lambda x: ops.shape(ops.pad(x + 1, [[0, 1]] * 4)),
    ],
)
def test_ops_of_every_form(function):
    x = cast(noise(4, 4, 4, 4) / 2, "float16")
    (found, _), (expected, _) = (run(function, x, optimise=on) for on in (True, False))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=3e-3, atol=3e-3, strict=True)


def test_an_error_names_the_users_node():
    with pytest.raises(of.ValidationError, match=r"Mul \(node 'product'\)"):
        run(lambda a, b: ops.mul(a + 1, b, name="product") + 1, *map(np.float16, ([1, 2], [1] * 3)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "spread",
    [
        lambda m: m,
        lambda m: ops.broadcast_to(m, [64, 3]),
        lambda m: ops.select_v2(ops.is_finite(m), m, 0),
        lambda m: ops.mirror_pad(ops.relu(m), [[0, 0], [0, 1]], "SYMMETRIC")[:, :1],
        lambda m: ops.split(1, ops.concat_v2([m, m], 1), 2)[1],
    ],
)
@pytest.mark.parametrize("fetches_more", [False, True])
def test_a_maximum_stays_one_of_its_values(dtype, spread, fetches_more):
    with of.Graph() as graph:
        x = of.placeholder(dtype, [64, 3])
        y = x * 1.1
        greatest = spread(ops.max(y, 1, keep_dims=True))
        least_gap = ops.min(greatest - y, 1)
    data = np.random.default_rng(0).uniform(1, 9, (64, 3)).astype(x.dtype.numpy)
    fetches = [least_gap, greatest][: 1 + fetches_more]
    assert not of.Session(graph).run(fetches, {x: data})[0].any()
