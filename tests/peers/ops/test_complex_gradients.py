"""Derivatives through complex values, against those of PyTorch's built-in ops."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.fft import irfft, rfft
from torch.nn import functional

import opforge as of
from opforge import ops
from opforge_kernels import registry

CASES = []
VECTOR, MATRIX, SQUARE, IMAGE = (3,), (2, 3), (2, 2), (1, 2, 2, 4)


def case(name, ours, theirs, *inputs):
    """An input is an array, or the shape of a random one. `theirs` is None if `ours` will do."""
    rng = np.random.default_rng(len(CASES))
    arrays = [x if isinstance(x, np.ndarray) else random(rng, x) for x in inputs or [MATRIX]]
    CASES.append(pytest.param(ours, theirs or ours, arrays, id=name))


def random(rng, shape, is_complex=True):
    real, imag = rng.normal(size=(2, *shape))
    return np.asarray(real + 1j * imag if is_complex else real)


REALS = np.array([0.5, -1.5, 2.0])
WITH_ZERO = np.array([[1 + 2j, 0, -1j], [2, 1 - 1j, 3j]])
MASK = np.array([[True, False, True], [False, False, True]])

UNARY = "Neg Square Sqrt Rsqrt Reciprocal Exp Log Log1p Sin Cos Tanh Sigmoid Conj"
UNARY += " Expm1 Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"
for name in UNARY.split():
    case(name, of.get_op(name), getattr(torch, name.lower()))
case("Real", lambda x: ops.real(x, Tout="float64"), torch.real)
case("Imag", lambda x: ops.imag(x, Tout="float64"), torch.imag)
case("ComplexAbs", abs, None)
case("Complex", lambda x, y: ops.complex(x, y, Tout="complex128"), torch.complex, REALS, MASK + 0.5)
case("Cast", lambda x: ops.cast(x, "complex128"), lambda x: x + 0j, REALS)
case("Cast", lambda x: ops.cast(x, "float64"), torch.real)

for name, theirs in {
    "Add": torch.add,
    "AddV2": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "RealDiv": torch.div,
    "Div": torch.div,
    "DivNoNan": torch.div,
    "Pow": torch.pow,
    "SquaredDifference": lambda x, y: (x - y) * (x - y).conj(),
    "BiasAdd": torch.add,
}.items():
    case(name, of.get_op(name), theirs, MATRIX, VECTOR)
case("AddN", lambda x, y: ops.add_n([x, y, x]), lambda x, y: 2 * x + y, VECTOR, VECTOR)
case("BiasAddGrad", ops.bias_add_grad, lambda x: x.sum(0))


def product_cases(first, second):
    for name, shape, flip in (
        ("MatMul", (3, 3), lambda x: x.mT),
        ("BatchMatMul", (2, 3, 3), lambda x: x.mH),
        ("BatchMatMulV2", (1, 3, 3), lambda x: x.mH),
    ):
        case(
            name,
            lambda x, y, name=name: of.get_op(name)(x, y, first, second),
            lambda x, y, flip=flip: (flip(x) if first else x) @ (flip(y) if second else y),
            shape,
            (2, 3, 3) if len(shape) == 3 else shape,
        )


def scan_cases(name, theirs, neutral):
    def exclusive_from_the_end(x):
        shifted = functional.pad(x.flip(1)[:, :-1], (1, 0), value=neutral)
        return theirs(shifted, 1).flip(1)

    for x in MATRIX, WITH_ZERO:
        case(name, lambda x: of.get_op(name)(x, 1), lambda x: theirs(x, 1), x)
        case(name, lambda x: of.get_op(name)(x, 1, True, True), exclusive_from_the_end, x)


def einsum_case(equation, *shapes):
    case(
        "Einsum",
        lambda *xs: ops.einsum(list(xs), equation),
        lambda *xs: torch.einsum(equation, *xs),
        *shapes,
    )


for flags in np.ndindex(2, 2):
    product_cases(*map(bool, flags))
scan_cases("Cumsum", torch.cumsum, 0)
scan_cases("Cumprod", torch.cumprod, 1)
einsum_case("ij,kj->ik", MATRIX, MATRIX)
einsum_case("ii,j->i", (2, 2), VECTOR)
einsum_case("...i,...i->...", (2, 1, 3), MATRIX)
einsum_case("ij->j", MATRIX)

case("FFT", ops.fft, torch.fft.fft)
case("IFFT", ops.ifft, torch.fft.ifft)
for n in 2, 3, 4, 7:
    case("RFFT", lambda x, n=n: ops.rfft(x, [n], Tcomplex="complex128"), partial(rfft, n=n), REALS)
    case("IRFFT", lambda z, n=n: ops.irfft(z, [n], Treal="float64"), partial(irfft, n=n))


def system_cases(adjoint):
    def flip(x):
        return x.mH if adjoint else x

    inverse, solve = (partial(op, adjoint=adjoint) for op in (ops.matrix_inverse, ops.matrix_solve))
    case("MatrixInverse", inverse, lambda x: flip(x).inverse(), SQUARE)
    case("MatrixSolve", solve, lambda x, y: flip(x).inverse() @ y, SQUARE, MATRIX)
    for lower, triangle in (True, torch.tril), (False, torch.triu):
        case(
            "MatrixTriangularSolve",
            partial(ops.matrix_triangular_solve, lower=lower, adjoint=adjoint),
            lambda x, y, triangle=triangle: flip(triangle(x)).inverse() @ y,
            SQUARE,
            (2, *MATRIX),
        )


system_cases(adjoint=False)
system_cases(adjoint=True)
case("MatrixDeterminant", ops.matrix_determinant, torch.linalg.det, (2, 3, 3))
case("MatrixBandPart", lambda x: ops.matrix_band_part(x, -1, 0), torch.tril)
case(
    "Cholesky",
    lambda x: ops.cholesky(ops.batch_mat_mul_v2(x, x, adj_y=True)),
    lambda x: torch.linalg.cholesky(x @ x.mH),
    (3, 5),
)

case("Sum", lambda x: ops.sum(x, 1), lambda x: x.sum(1))
case("Mean", lambda x: ops.mean(x, 1), lambda x: x.mean(1))
case("Prod", lambda x: ops.prod(x, 1), lambda x: x.prod(1))
case("Prod", lambda x: ops.prod(x, 1), lambda x: x[:, 0] * x[:, 1] * x[:, 2], WITH_ZERO)
case(
    "UnsortedSegmentSum",
    lambda x: ops.unsorted_segment_sum(x, [1, -1, 1], 2),
    lambda x: torch.stack([0 * x[0], x[0] + x[2]]),
    VECTOR,
)

for name in "Select", "SelectV2":
    case(
        name,
        lambda x, y, name=name: of.get_op(name)(MASK, x, y),
        lambda x, y: torch.where(torch.tensor(MASK), x, y),
        MATRIX,
        MATRIX,
    )
case("GatherNd", lambda x: ops.gather_nd(x, [[1], [1]]), lambda x: x[[1, 1]])
case("ScatterNd", lambda x: ops.scatter_nd([[0], [0]], x, [1, 3]), lambda x: x.sum(0)[None])
case(
    "TensorScatterUpdate",
    lambda x, y: ops.tensor_scatter_update(x, [[0], [0]], y),
    lambda x, y: torch.stack([y[1], x[1]]),
    MATRIX,
    MATRIX,
)
case("Roll", lambda x: ops.roll(x, 1, 1), lambda x: x.roll(1, 1))
case("ReverseSequence", lambda x: ops.reverse_sequence(x, [3, 3], 1), lambda x: x.flip(1))
case("Unique", lambda x: ops.unique(x).y, torch.clone, VECTOR)
for rows in MATRIX, WITH_ZERO, WITH_ZERO * MASK[::-1]:
    case(
        "UnsortedSegmentProd",
        lambda x: ops.unsorted_segment_prod(x, [[0, 0, 0], [1, 1, 1]], 2),
        lambda x: x[:, 0] * x[:, 1] * x[:, 2],
        rows,
    )
case("Identity", ops.identity, torch.clone)
case("IdentityN", lambda x: ops.identity_n([x, x])[1], torch.clone)
case("PlaceholderWithDefault", lambda x: ops.placeholder_with_default(x, MATRIX), torch.clone)
case("EnsureShape", lambda x: ops.ensure_shape(x, MATRIX), torch.clone)
case("Reshape", lambda x: ops.reshape(x, [3, 2]), lambda x: x.reshape(3, 2))
case("Squeeze", lambda x: ops.squeeze(x, [0]), torch.squeeze, IMAGE)
case("ExpandDims", lambda x: ops.expand_dims(x, 0), lambda x: x[None])
case("Transpose", lambda x: ops.transpose(x, [1, 0]), torch.t)
case("BroadcastTo", lambda x: ops.broadcast_to(x, [2, 2, 3]), lambda x: x.expand(2, 2, 3))
case("Tile", lambda x: ops.tile(x, [2, 1]), lambda x: x.tile(2, 1))
case("Fill", lambda x: ops.fill([3], x), lambda x: x.expand(3), ())
case("OneHot", lambda x, y: ops.one_hot(1, 3, x, y), lambda x, y: torch.stack([y, x, y]), (), ())
case("Pack", lambda *xs: ops.pack(list(xs)), lambda *xs: torch.stack(xs), VECTOR, VECTOR)
case("ConcatV2", lambda *xs: ops.concat_v2(list(xs), 0), lambda *xs: torch.cat(xs), VECTOR, (2,))
case("Unpack", lambda x: ops.unpack(x, 2)[1], lambda x: x[1])
case("Split", lambda x: ops.split(0, x, 2)[1], lambda x: x[1:])
case("SplitV", lambda x: ops.split_v(x, [1, 2], 1, 2)[1], lambda x: x[:, 1:])
case("Slice", lambda x: ops.slice(x, [0, 1], [2, 2]), lambda x: x[:, 1:])
case("StridedSlice", lambda x: x[1, ::2], None)
case(
    "StridedSliceGrad",
    lambda x: ops.strided_slice_grad([5], [1], [4], [1], x),
    lambda x: functional.pad(x, (1, 1)),
    VECTOR,
)
case("GatherV2", lambda x: ops.gather_v2(x, [2, 0, 2], 1), lambda x: x[:, [2, 0, 2]])
case("ReverseV2", lambda x: ops.reverse_v2(x, [1]), lambda x: x.flip(1))
case("Pad", lambda x: ops.pad(x, [[1, 2]]), lambda x: functional.pad(x, (1, 2)), VECTOR)
case("PadV2", lambda x, y: ops.pad_v2(x, [[0, 1]], y), lambda *xs: torch.hstack(xs), VECTOR, ())
case("MirrorPad", lambda x: ops.mirror_pad(x, [[1, 0]], "REFLECT"), lambda x: x[[1, 0, 1]], (2,))
case("DepthToSpace", lambda x: ops.depth_to_space(x, 2), lambda x: x.view(1, 2, 2, 1), (1, 1, 1, 4))
case("SpaceToDepth", lambda x: ops.space_to_depth(x, 2), lambda x: x.view(1, 1, 1, 16), IMAGE)
case("SpaceToBatchND", lambda x: ops.space_to_batch_nd(x, [3], [[0, 0]]), torch.t, (1, 3))
case("BatchToSpaceND", lambda x: ops.batch_to_space_nd(x, [3], [[0, 0]]), torch.t, (3, 1))


def function_case(name, *selector, **functions):
    def ours(x):
        return of.get_op(name)(*selector, [x], Tout=["complex128"], **functions)[0]

    case(name, ours, torch.sin)


SINE, COSINE = (of.trace(op, ("complex128", [None, None])) for op in (ops.sin, ops.cos))
for name in "PartitionedCall", "StatefulPartitionedCall":
    function_case(name, f=SINE)
for name in "If", "StatelessIf":
    function_case(name, False, then_branch=COSINE, else_branch=SINE)
for name in "Case", "StatelessCase":
    function_case(name, 1, branches=[COSINE, SINE])

# These give no floats, or have a derivative of zero wherever they have one, or stop gradients.
# Sign does so as in TensorFlow and JAX.
CONSTANT = "Assert Equal NotEqual OnesLike Rank Round Shape Sign Size StopGradient Where ZerosLike"
CONSTANT += " Bitcast ShapeN"

# No gradient passes through a list, or through a loop in a graph.
WITHOUT = "While StatelessWhile TensorListFromTensor TensorListGetItem TensorListReserve"
WITHOUT += " TensorListSetItem TensorListStack"


def test_no_op_that_takes_complex_values_is_left_out():
    found = {
        op.name
        for op in registry
        for attr in op.op_def.to_dict().get("attr", [])
        if attr["type"] in ("type", "list(type)")
        if "allowed_values" not in attr or "COMPLEX" in str(attr["allowed_values"])
    }
    assert found == {case.id for case in CASES} | {*CONSTANT.split(), *WITHOUT.split()}


def inner(x, y):
    """The real inner product."""
    return ops.cast(x * (ops.conj(y) if of.dtype_of(y).kind == "complex" else y), "float64")


def our_derivatives(function, xs, directions, target):
    def loss(xs):
        error = function(*xs) - target
        return inner(error, error)

    def slope(xs):
        terms = map(inner, of.grad(loss)(xs), directions)
        return ops.add_n([ops.sum(ops.reshape(term, [-1]), 0) for term in terms])

    return [
        of.jvp(function, xs, directions)[1],
        *of.grad(loss)(xs),
        *of.grad(slope)(xs),
        *of.jvp(of.grad(loss), [xs], [directions])[1],
    ]


def their_derivatives(function, xs, directions, target):
    xs = tuple(torch.tensor(x, requires_grad=True) for x in xs)
    directions = tuple(map(torch.tensor, directions))
    error = function(*xs) - torch.tensor(target)
    gradients = torch.autograd.grad((error * error.conj()).real.sum(), xs, create_graph=True)
    curvatures = torch.autograd.grad(gradients, xs, directions)
    _, tangent = torch.autograd.functional.jvp(function, xs, directions)
    return [x.numpy(force=True) for x in (tangent, *gradients, *curvatures, *curvatures)]


@pytest.mark.parametrize("route", ["eager", "graph", "graph of unknown sizes"])
@pytest.mark.parametrize(("ours", "theirs", "xs"), CASES)
def test_both_modes_and_second_derivatives(ours, theirs, xs, route):
    rng = np.random.default_rng(0)
    y = theirs(*map(torch.tensor, xs))
    directions = [random(rng, x.shape, np.iscomplexobj(x)) for x in xs]
    target = random(rng, y.shape, y.is_complex())
    if route == "eager":
        found = our_derivatives(ours, list(map(of.Tensor, xs)), directions, target)
    else:
        with of.Graph() as graph:
            shapes = [x.shape if route == "graph" else [None] * x.ndim for x in xs]
            values = list(map(of.placeholder, [x.dtype for x in xs], shapes))
            fetches = our_derivatives(ours, values, list(map(of.constant, directions)), target)
        found = of.Session(graph).run(fetches, dict(zip(values, xs, strict=True)))
    for a, b in zip(found, their_derivatives(theirs, xs, directions, target), strict=True):
        np.testing.assert_allclose(np.asarray(a), b, 1e-9, 1e-11, strict=True)


def test_the_gradient_of_abs_at_zero():
    x = torch.tensor(WITH_ZERO, requires_grad=True)
    abs(x).sum().backward()
    found = of.grad(abs)(WITH_ZERO)
    np.testing.assert_allclose(found, x.grad, atol=1e-12)
