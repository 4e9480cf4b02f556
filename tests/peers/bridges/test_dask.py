import os
import subprocess
import sys

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import bridged_ops
import opforge as of
from bridged_ops import normal, pointwise, rms, rms_norm
from declaring import declare, raises

X, W = normal(6, 4, 8), normal(8)
MEMORY_LIMIT = 400 * 10**6


def test_a_call_is_lazy_and_then_runs_chunk_by_chunk():
    calls = []
    y = rms_norm(calls=calls)(da.from_array(X, (4, 2, -1)), W, eps=0.5)
    assert (type(y), y.dtype, y.chunks) == (da.Array, np.float32, ((4, 2), (2, 2), (8,)))
    assert not calls
    assert_allclose(y.compute(), rms(X, W, 0.5), rtol=1e-5)
    assert sorted(calls) == [(2, 2, 8), (2, 2, 8), (4, 2, 8), (4, 2, 8)]


def test_a_call_is_validated_at_once():
    op, x = rms_norm(), da.from_array(X, 2)
    with raises(of.ValidationError, "RmsNorm: attr eps is 0.0, but must be > 0"):
        op(x, W, eps=0)
    with raises(of.ValidationError, "RmsNorm: d is 8 in x but 3 in w"):
        op(x, W[:3])
    with raises(of.ValidationError, "RmsNorm: input w is float64, but must be float32"):
        op(x, da.ones(8))
    with raises(of.DispatchError, "My has no kernel"):
        declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).batched()(x)


def test_other_axes_are_joined_without_making_chunks_larger():
    y = rms_norm()(da.from_array(X, (6, 4, 2)), da.from_array(W, 3))
    assert y.chunks[2] == (8,)
    assert np.prod(y.chunksize) <= 6 * 4 * 2
    assert_allclose(y.compute(), rms(X, W), rtol=1e-5)


@pytest.mark.parametrize(
    "other",
    [2, W, normal(4, 1), da.from_array(normal(6, 1, 8), 5), da.from_array(normal(2, 1, 1, 1), 1)],
)
def test_inputs_broadcast_whatever_their_chunks(other):
    assert_array_equal(
        of.ops.sub(da.from_array(X, 3), other).compute(), X - np.asarray(other, X.dtype)
    )


def test_lists_several_outputs_and_a_batch_in_the_middle():
    op = declare(
        attrs=["N: int", "pads: list(int)"],
        inputs=["xs: N * float[n, ..., d]"],
        outputs=["ys: N * float[..., 2 * d]", "best: int64[n, ...]"],
    ).batched()
    op.kernel(lambda xs: ([np.tile(x[0], 2) for x in xs], xs[0].argmax(axis=-1)))
    x = da.from_array(X, (-1, 3, -1))
    result, expected = op([x, -x], [1]), op([X, -X], [1])
    assert result.best.chunks == ((6,), (3, 1))
    assert_array_equal(dask.compute(*result.ys), expected.ys)
    assert_array_equal(result.best.compute(), expected.best, strict=True)


@pytest.mark.parametrize(
    "x",
    [
        np.float32(2),
        np.ones((1, 0, 10), np.float32),
        W.astype(ml_dtypes.bfloat16),
        np.array(["a", "b"], object),
    ],
)
def test_scalars_empty_arrays_bfloat16_and_strings(x):
    y = pointwise(lambda x: x + x)(da.from_array(np.asarray(x), 1))
    assert_array_equal(y.compute(), x + x, strict=True)


def test_sizes_that_dask_does_not_know():
    x = da.from_array(X[0], (2, -1))
    y = rms_norm()(x[x[:, 0] > 0], W)
    assert_allclose(y.compute(), rms(X[0][X[0, :, 0] > 0], W), rtol=1e-5)
    assert_array_equal(bridged_ops.positives()(da.from_array(W, -1)).compute(), W[W > 0])


def test_an_op_that_is_not_batched_needs_one_chunk():
    with raises(of.ValidationError, "Cumsum: input x is a Dask array of 4 chunks", ".batched()"):
        of.ops.cumsum(da.from_array(W, 2), 0)
    assert_allclose(of.ops.sum(da.from_array(X, -1), [0, 2]).compute(), X.sum((0, 2)), rtol=1e-5)


def test_each_chunk_is_checked_when_it_is_computed():
    lying = da.ones(4, chunks=2).map_blocks(np.copy, dtype=np.float32)
    with raises(of.ValidationError, "My: input x is float64, but must be float32"):
        pointwise(lambda x: x)(lying).compute()
    with raises(of.KernelError, "My: kernel", "returned shape [1] for output y"):
        pointwise(lambda x: x[:1])(lying.astype(int)).compute()


def test_ops_of_one_name_and_arrays_changed_later_do_not_mix_up():
    x, w = da.zeros(2), np.ones(2)
    results = pointwise(lambda x: x + 1)(x), pointwise(lambda x: x + 2)(x), of.ops.add_v2(x, w)
    w[:] = 9
    assert_array_equal(dask.compute(*results), [[1, 1], [2, 2], [1, 1]])


def test_what_dask_cannot_do():
    x = da.from_array(W, -1)
    with raises(of.ValidationError, "Accumulate: input total is a Ref, but a kernel cannot write"):
        bridged_ops.accumulate()(x, x)
    with raises(of.ValidationError, "the op has no outputs"):
        declare(inputs=["x: float"])(x)
    op = declare(inputs=["x: float"], outputs=["y: float"])
    op.kernel(lambda x: x)
    with raises(of.ValidationError, "a Dask array needs a rank", "Declare its shape", "T[...]"):
        op(x)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "processes": True,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "local_directory": str(tmp_path_factory.mktemp("workers")),
    }
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_ops_and_sessions_under_map(client):
    op = rms_norm()
    with of.Graph() as graph:
        y = of.ops.relu(op(of.placeholder("float32", [None, 8], name="x"), W))
    session, name = of.Session(graph), y.name
    assert_array_equal(client.gather(client.map(op, list(X), w=W)), op(X, W))
    results = client.gather(client.map(session.run, [name] * 6, [{"x": x} for x in X]))
    assert_array_equal(results, np.maximum(op(X, W), 0))


def test_an_error_comes_back_from_a_worker(client):
    with raises(of.KernelError, "My: kernel", "ZeroDivisionError"):
        client.compute(pointwise(lambda x: 1 / 0)(da.ones(2))).result()


def test_a_worker_is_killed_midway(client, tmp_path):
    victim, parent = tmp_path / "victim", os.getpid()

    def kernel(x):
        assert os.getpid() != parent
        if x[0] == 500 and not victim.exists():
            victim.write_text(str(os.getpid()))
            os._exit(1)
        return x * x

    y = pointwise(kernel)(da.arange(1000, chunks=50))
    assert_array_equal(client.compute(y).result(), np.arange(1000) ** 2)
    client.wait_for_workers(2, timeout=120)
    assert int(victim.read_text()) not in client.run(os.getpid).values()


def test_an_array_ten_times_the_memory_of_all_workers(client):
    client.wait_for_workers(2, timeout=120)
    workers = client.run(os.getpid)
    op = declare(inputs=["x: double[..., d]"], outputs=["y: double[..., d]"]).batched()
    op.kernel(lambda x: x - x[..., :1])
    rows = da.arange(10**6, chunks=2000, dtype=float)[:, None]
    x = rows + np.arange(1000.0)
    assert x.nbytes >= 10 * len(workers) * MEMORY_LIMIT
    assert client.compute(op(x).sum()).result() == 10**6 * sum(range(1000))
    assert client.run(os.getpid) == workers


SCRIPT = """
import dask.array as da, numpy as np, opforge as of, sys
from distributed import Client

Shift = of.register_op("Shift").input("x: int64[...]").output("y: int64[...]").batched()
with Client(sys.argv[1]) as client:
    for step in (1, 2):
        @Shift.kernel
        def shift(x, step=step):
            return x + step

        mapped = client.gather(client.map(Shift, [np.int64([0]), np.int64([10])], pure=False))
        print(np.concatenate(mapped), Shift(da.arange(3, chunks=1)).compute())
"""


@pytest.mark.parametrize("is_file", [False, True], ids=["notebook", "script"])
def test_an_op_that_workers_cannot_import(client, tmp_path, is_file):
    (tmp_path / "script.py").write_text(SCRIPT)
    source = [tmp_path / "script.py"] if is_file else ["-c", SCRIPT]
    command = [sys.executable, *source, client.scheduler.address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.stdout == "[ 1 11] [1 2 3]\n[ 2 12] [2 3 4]\n", result.stderr


def test_chunks_of_unknown_sizes_are_not_paired_with_another_inputs():
    a, b = (da.from_array(np.float32(x), 2) for x in ([1, 2, 0, 3], [10, 0, 20, 30]))
    a, b = a[a > 0], b[b > 0]
    op = declare(inputs=["a: float[...]", "b: float[...]"], outputs=["y: float[...]"]).batched()
    op.kernel(lambda a, b: a * b)
    with raises(of.ValidationError, "My: input a has chunks of unknown", "a.compute_chunk_sizes()"):
        op(a, b)
    assert_array_equal(op(a, a).compute(), [1, 4, 9])
    assert_array_equal(op(a, 2).compute(), [2, 4, 6])
    assert_array_equal(op(a.compute_chunk_sizes(), b.compute_chunk_sizes()).compute(), [10, 40, 90])
