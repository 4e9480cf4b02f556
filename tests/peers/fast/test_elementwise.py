import numpy as np
import pytest

import opforge as of
from opforge_kernels.numpy import fused
from opforge_ops.fused import BINARY, UNARY, Elementwise, Gelu
from tuned_kernels import SPECIAL, compare, fenced, natively, normal

LOOP = "chains.chain"
EDGES = np.float32([*SPECIAL, 0, -0.0, 1, -1, 6, 1e-45, -1e-45, 1e-38, 3.4e38, -3.4e38, 88.7, -103])


def floats_of_every_size():
    bits = np.random.default_rng(0).integers(1 << 32, size=100_000, dtype=np.uint32)
    ramps = [np.linspace(-size, size, 50_001, dtype=np.float32) for size in (1, 5, 110)]
    return fenced(np.concatenate([EDGES, bits.view(np.float32), *ramps]))


def run(inputs, program, constants=()):
    found, loops = natively(Elementwise, inputs, program, constants)
    assert loops == [LOOP]
    return found, fused.chain(inputs, program=tuple(program), constants=constants)


@pytest.mark.parametrize("name", UNARY)
def test_functions_are_good_to_a_few_units_in_the_last_place(name):
    x = floats_of_every_size()
    found, expected = run([x], [f"{name} 0"])
    # Where 1 + erf(x) cancels, GELU has only the absolute accuracy of erf.
    atol = 5e-7 if name == "Gelu" else 1e-44
    np.testing.assert_allclose(found, expected, rtol=6e-7, atol=atol, strict=True)
    zeros = x == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_is_exact(name):
    x = floats_of_every_size()[: len(EDGES) * 10_000, None].repeat(len(EDGES), axis=1)
    found, expected = run([fenced(x), fenced(np.broadcast_to(EDGES, x.shape))], [f"{name} 0 1"])
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "name", ["relu", "relu6", "leaky_relu", "elu", "sigmoid", "softplus", "tanh", "erf", "gelu"]
)
def test_only_large_activations_leave_numpy(name):
    op, x = Gelu if name == "gelu" else getattr(of.ops, name), floats_of_every_size()
    found, loops = natively(op, x)
    parts, their_loops = zip(*[natively(op, part) for part in np.array_split(x, 4)], strict=True)
    assert (loops, any(their_loops)) == ([LOOP], False)
    np.testing.assert_allclose(found, np.concatenate(parts), rtol=6e-7, atol=5e-7, strict=True)


def test_a_program_rounds_after_each_line_as_numpy_does():
    program = ["Mul 0 1", "AddV2 4 2", "Relu 5", "Mul 6 0", "Sub 7 3"]
    for constants in [(1.5, 0.25, 2), (0.1, 1e300, np.nan), (0.3, 0.7, 1e-3)]:
        np.testing.assert_array_equal(*run([floats_of_every_size()], program, constants))


@pytest.mark.parametrize(
    "other", [(), (1, 1), (37,), (50, 1), (3, 1, 1, 37), (20, 50, 37), (2, 1, 1, 1, 1)]
)
@pytest.mark.parametrize("layout", ["dense", "transposed", "cut", "reversed rows"])
def test_inputs_broadcast_from_any_layout(other, layout):
    x = {
        "dense": normal(3, 20, 50, 37),
        "transposed": normal(20, 3, 50, 37).swapaxes(0, 1),
        "cut": normal(3, 20, 100, 40)[:, :, ::2, 3:],
        "reversed rows": normal(3, 20, 50, 37)[::-1, :, ::-1],
    }[layout]
    np.testing.assert_array_equal(*run([x, normal(*other)], ["Sub 0 1", "Mul 2 1"]), strict=True)


@pytest.mark.parametrize(
    "inputs",
    [
        [normal(99_999, 3), normal(3)],
        [normal(300_000)[::2], normal()],
        [normal(400, 400).T, normal(400, 400)],
        [normal(200_000), normal(0, 1)],
    ],
    ids=["short rows", "strided", "crossed", "empty"],
)
def test_inputs_with_no_run_of_whole_vectors_stay_on_numpy(inputs):
    compare(Elementwise, fused.chain, inputs, loop=None, program=("Sub 0 1",), constants=())


@pytest.mark.parametrize("extra", [0, 1, 15, 16, 23])
def test_a_result_too_large_for_the_cache_at_any_alignment(extra):
    np.testing.assert_array_equal(*run([normal((1 << 21) + extra)], ["Square 0"]), strict=True)
