"""Made-up inputs fit sizes that are calculated, optional or shared."""

import numpy as np
import pytest

import opforge as of
from planted import declare, only_failure, with_kernel


def lengths_for(size, attrs=()):
    """Those of x, w and z in each call, and the attr k."""
    seen = set()

    def kernel(z, x, w, **attrs):
        seen.add((len(x), len(w), len(z), attrs.get("k")))
        return x

    inputs = f"z: T[{size}]", "x: T[n]", "w: T[m]"
    of.check_op(with_kernel(kernel, *inputs, attrs=attrs, outputs=["y: T[n]"]))
    return seen


@pytest.mark.parametrize(
    "size",
    [
        "n + 1",
        "n - 1",
        "n - 100",
        "m - n",
        "n * m",
        "n // 16",
        "n // m",
        "n % m",
        "min(n, m)",
        "max(n, m)",
    ],
)
def test_a_calculated_size(size):
    seen = lengths_for(size)
    assert all(z == eval(size, {"n": n, "m": m}) for n, m, z, _ in seen)
    assert len({z for _, _, z, _ in seen}) > 1


def test_min_goes_each_way():
    assert {np.sign(n - m) for n, m, *_ in lengths_for("min(n, m)")} == {-1, 0, 1}


@pytest.mark.parametrize(("size", "extra"), [("k", 0), ("k + 1", 1)])
def test_an_optional_attr_as_a_size(size, extra):
    seen = lengths_for(size, ["k: int = None"])
    assert {z - k for *_, z, k in seen if k is not None} == {extra}
    assert {z - extra for *_, z, k in seen if k is None} >= {0, 1, 33}


def test_what_is_added_to_a_sample_fits_its_sizes():
    seen = set()

    def kernel(x, offsets, k):
        seen.add((offsets is not None and len(offsets), k))
        return x

    inputs = "x: T[k]", "offsets: int32[k + 1]?"
    op = with_kernel(kernel, *inputs, attrs=["k: int = None"], outputs=["y: T[k]"])
    of.check_op(op, samples=[np.ones(7, np.float32)])
    assert seen == {(False, None), (8, None), (False, 7), (8, 7)}


def test_outputs_that_share_a_size_from_the_data():
    outputs = ["v: T[_k]", "i: int64[_k]"]
    op = with_kernel(lambda x: (x[x > 0], np.flatnonzero(x > 0)), "x: T[n]", outputs=outputs)
    assert of.check_op(op).ok
    op.kernel(lambda x: (x[x > 0], np.flatnonzero(x >= 0)), label="wrong")
    only_failure(op, "outputs")


def test_a_size_from_the_data_may_depend_on_the_whole_batch():
    def kernel(x):
        k = int((x > 0).sum(-1).max(initial=0))
        return np.sort(x)[..., :k], np.zeros((*x.shape[:-1], k + 1), x.dtype)

    op = declare("x: T[..., n]", outputs=["v: T[..., _k]", "z: T[..., _k + 1]"]).batched()
    op.kernel(kernel)
    assert of.check_op(op).ok
