"""Calls from a framework that all differ do not fill memory with what was cached for them."""

import pytest
import torch

from declaring import declare
from growth import assert_bounded
from opforge.bridges import to_torch


@pytest.fixture
def shift():
    op = declare(name="Shift", attrs=["by: int"], inputs=["x: float[n]"], outputs=["y: float[n]"])
    op.kernel(lambda x, *, by: x + by)
    op.gradient_kernel(lambda ctx, dy: dy)
    return op


def test_new_shapes(shift):
    assert_bounded(lambda n: shift(torch.ones(n), 1))


def test_new_attrs(shift):
    assert_bounded(lambda n: shift(torch.ones(1), n))


def test_new_attrs_with_gradients(shift):
    assert_bounded(lambda n: shift(torch.ones(1, requires_grad=True), n).sum().backward())


def test_new_attrs_through_the_dispatcher(shift):
    native = to_torch(shift)
    assert_bounded(lambda n: native(torch.ones(1), n))


def test_new_attrs_on_tensors_without_data(shift):
    assert_bounded(lambda n: shift(torch.ones(1, device="meta"), n))
