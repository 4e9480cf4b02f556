import numpy as np
import pytest

import opforge as of
from declaring import raises
from strict_device import back, standard_kernels, there


@pytest.mark.parametrize(("whole", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_abs_keeps_the_precision(whole, part):
    found = abs(of.Tensor(np.array([3 + 4j], whole)))
    np.testing.assert_array_equal(found.data, np.array([5], part), strict=True)


def test_a_mismatch_of_precisions_names_the_fix():
    with raises(of.ValidationError, "Tout is float32, but complex128 inputs need Tout='float64'"):
        of.ops.real(np.complex128([1j]))


def test_complex_keeps_extreme_parts():
    values = np.float32([0.0, -0.0, 1.5, -2, np.inf, -np.inf, np.nan])
    real, imag = (np.ascontiguousarray(x) for x in np.meshgrid(values, values))
    with standard_kernels():
        results = of.ops.complex(real, imag), back(of.ops.complex(there(real), there(imag)))
    for z in results:
        assert (str(z.real), str(z.imag)) == (str(real), str(imag))


def test_a_real_gradient_conjugates_nothing():
    with of.Graph() as graph:
        x = of.placeholder("float32", [2, 2])
        of.gradients(of.ops.tanh(of.ops.mat_mul(x, x * x) / x), x)
    assert "Conj" not in {node.op.name for node in graph.nodes}
