"""Numbers are moved off their defaults, where code that forgets them is right by chance."""

import numpy as np
import pytest

import opforge as of
from planted import only_failure, with_kernel


@pytest.mark.parametrize("samples", [None, [np.float32([1, 2])]])
@pytest.mark.parametrize("spec", ["scale: float = 1", "scale: float > 0 = 1"])
def test_a_gradient_that_forgets_a_factor_whose_default_is_one(spec, samples):
    op = with_kernel(lambda x, scale: x * scale, attrs=[spec])
    op.gradient(lambda ctx, dy: dy)
    only_failure(op, "gradient", samples=samples)


def test_a_gradient_that_takes_a_required_weight_for_its_complement():
    op = with_kernel(lambda x, w: x * w, attrs=["w: float"])
    op.gradient(lambda ctx, dy: dy * (1 - ctx.attrs["w"]))
    only_failure(op, "gradient")


@pytest.mark.parametrize("spec", ["mode: int = 0", "mode: int >= 0 = 0"])
def test_a_wrong_dtype_in_a_mode_that_an_int_chooses(spec):
    op = with_kernel(lambda x, mode: x * 2.0 if mode else x + 2, types="float, int32", attrs=[spec])
    assert "mode=1" in only_failure(op, "outputs").reproduction


def test_a_kernel_may_refuse_a_guess():
    op = with_kernel(lambda x, bits: x * {8: 2, 16: 4}[bits], attrs=["bits: int = 8"])
    (note,) = of.check_op(op).notes[1:]
    assert note.startswith("bits = 9 was not checked, since kernel")
