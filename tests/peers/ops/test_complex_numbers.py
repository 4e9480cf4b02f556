import numpy as np
import pytest

from tensorflow_comparison import both_refuse, compare, random_array

PRECISIONS = pytest.mark.parametrize(
    ("whole", "part"), [("complex64", "float32"), ("complex128", "float64")]
)


@PRECISIONS
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)], ids=str)
def test_they_agree_with_tensorflow(whole, part, shape):
    z = random_array(np.random.default_rng(0), shape, whole)
    compare("Conj", z)
    for name in "Real", "Imag", "ComplexAbs":
        compare(name, z, Tout=part)
    compare("Complex", np.array(z.real), np.ones((2, 1, 1), part), Tout=whole)


def test_the_precisions_must_match():
    both_refuse("Real", np.complex128([1j]))
    both_refuse("Complex", np.float64([1]), np.float64([1]))
