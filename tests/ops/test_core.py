import numpy as np
import pytest

import opforge as of


def test_identities_return_copies():
    x = np.float32([1, 2])
    for result in (of.ops.identity(x), of.ops.stop_gradient(x), *of.ops.identity_n([x, x])):
        assert result.tolist() == [1, 2]
        assert not np.shares_memory(result, x)


def test_a_default_must_fit_the_placeholder():
    with pytest.raises(of.ValidationError, match=r"shape \[2\], which does not fit \[3\]"):
        of.ops.placeholder_with_default([1, 2], shape=[3])


@pytest.mark.parametrize(
    ("summarize", "shown"), [(-1, "[1 2 3 4]"), (0, "[...]"), (4, "[1 2 3 4]")]
)
def test_assert_summarizes_its_data(summarize, shown):
    with pytest.raises(of.KernelError) as failure:
        of.get_op("Assert")(False, [[[1, 2], [3, 4]]], summarize)
    assert f"assertion failed: {shown}" in str(failure.value)


def test_assert_escapes_control_characters():
    with pytest.raises(of.KernelError, match=r"\['\\x1b\[2J'\]"):
        of.get_op("Assert")(False, ["\x1b[2J"])
