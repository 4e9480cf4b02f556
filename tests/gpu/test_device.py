import pickle

import ml_dtypes
import numpy as np
import pytest

import opforge as of
from declaring import both_ways, raises
from standard_kernels import kernels_restored


@both_ways
def test_cupy_arrays_give_cupy_arrays(cupy, call):
    result = call(of.ops.mul, cupy.asarray(np.float32([1, 2])), 3)
    assert type(result) is cupy.ndarray
    assert (result.dtype, cupy.asnumpy(result).tolist()) == (np.float32, [3, 6])


def test_a_tensor_goes_there_and_back(cupy):
    here = of.Tensor([[1, 2], [3, 4]])
    there = here.to("cuda")
    here.fill(0)
    assert (there.device, type(there.data)) == ("cuda", cupy.ndarray)
    assert repr(there[1] + 1) == "Tensor([4, 5], dtype=int32, device=cuda)"
    assert (there * there).to("cpu").tolist() == [[1, 4], [9, 16]]


@pytest.mark.parametrize("dtype", ["string", "float8_e5m2"])
def test_a_dtype_that_the_device_lacks_is_refused(cupy, dtype):
    with raises(of.ValidationError, f"device cuda has no dtype {dtype}"):
        of.Tensor.zeros(2, dtype).to("cuda")


def test_bfloat16_is_that_of_ml_dtypes(cupy):
    result = of.ops.mul(cupy.asarray(np.array([1, 2], ml_dtypes.bfloat16)), 1.5)
    assert (result.dtype, cupy.asnumpy(result).tolist()) == (ml_dtypes.bfloat16, [1.5, 3])


def test_an_ndarray_is_never_uploaded_by_an_eager_call(cupy):
    with raises(of.ValidationError, "x is on cuda, y is on cpu"):
        of.ops.add_v2(cupy.ones(2), np.ones(2))


def test_a_result_is_no_view_of_an_input(cupy):
    x = cupy.asarray(np.float32([1, 2]))
    for result in of.ops.reshape(x, [2, 1]), of.ops.broadcast_to(x, [2, 2]):
        result[0, 0] = 9
        assert cupy.asnumpy(result)[1, 0] != 9
    assert cupy.asnumpy(x).tolist() == [1, 2]


def test_a_users_kernel_outranks_the_standard_one(cupy):
    x = of.Tensor([-1.0]).to("cuda")
    with kernels_restored():
        of.ops.relu.kernel(device="cuda")(lambda x: x * 5)
        assert of.ops.relu(x).to("cpu").tolist() == [-5]


def test_a_pickled_graph_keeps_its_placement(cupy):
    with of.Graph() as graph:
        x = of.placeholder("int32", name="x")
        with of.device("cuda"):
            y = x * 2
        with of.device("cpu"):
            of.ops.neg(y, name="z")
    with of.device("cuda"):
        again = pickle.loads(pickle.dumps(graph))
    assert [node.device.name for node in again] == ["cpu", "cuda", "cuda", "cpu"]
    assert of.Session(again).run("z", {"x": [3]}).tolist() == [-6]


def test_a_training_step_matches_the_cpus(cupy):
    random = np.random.default_rng(0)
    x, w, b = (random.normal(size=shape).astype(np.float32) for shape in ([5, 3], [3, 4], [4]))

    def loss(w, b, x):
        hidden = of.ops.relu(x @ w + b)
        return of.ops.mean(of.ops.log_softmax(hidden * 2)[:, 1:], [0, 1])

    expected = of.grad(loss, (0, 1))(*map(of.Tensor, (w, b, x)))
    eager = of.grad(loss, (0, 1))(*(of.Tensor(array).to("cuda") for array in (w, b, x)))
    with of.device("cuda"), of.Graph() as graph:
        fed = of.placeholder("float32", [None, 3])
        weights = [of.constant(w), of.constant(b)]
        gradients = of.gradients(loss(*weights, fed), weights)
    staged = of.Session(graph).run(gradients, {fed: cupy.asarray(x)})
    for found in ([tensor.data for tensor in eager], staged):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(cupy.asnumpy(ours), theirs, rtol=1e-4, atol=1e-6)
