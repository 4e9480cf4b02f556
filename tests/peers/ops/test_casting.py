"""Cast, against TensorFlow."""

import numpy as np
import pytest

from tensorflow_comparison import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    both_refuse,
    compare,
    random_array,
)

DTYPES = [*FLOATS, *INTEGERS, *COMPLEX, "bool"]


@pytest.mark.parametrize("source", DTYPES)
@pytest.mark.parametrize("target", DTYPES)
def test_every_pair_of_dtypes(source, target):
    x = random_array(np.random.default_rng(7), (2, 8), source)
    if target.startswith("uint") and source not in INTEGERS:
        x = abs(x).astype(x.dtype)  # a negative float is out of range, which is unspecified
    compare("Cast", x, DstT=target, tolerance=0)


@pytest.mark.parametrize("source", ["int64", "uint64"])
@pytest.mark.parametrize("target", [*INTEGERS, *FLOATS])
def test_large_integers(source, target):
    limits = np.iinfo(source)
    compare("Cast", np.array([limits.min, 300, 70000, limits.max], source), DstT=target)


@pytest.mark.parametrize("target", [*FLOATS, "bool"])
def test_special_values(target):
    x = np.float64([np.nan, np.inf, -np.inf, -0.0, 1e300, 65520])
    compare("Cast", x, DstT=target, tolerance=0, gradients=False)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("float32", "bfloat16"),
        ("float32", "float16"),
        ("float64", "float32"),
        ("float64", "float16"),
        ("complex128", "complex64"),
        ("complex128", "float32"),
        ("float16", "float64"),
        ("float32", "int32"),
        ("int32", "bfloat16"),
    ],
)
def test_truncate(source, target):
    x = random_array(np.random.default_rng(8), 50, source)
    compare("Cast", x, DstT=target, Truncate=True, tolerance=0)


@pytest.mark.parametrize(
    ("wide", "small"), [("float32", "float8_e5m2"), ("float16", "float8_e4m3fn"), ("int32", "int4")]
)
def test_small_types(wide, small):
    x = np.array([0, 1.3, -2.6, 7]).astype(wide)
    (narrowed,) = compare("Cast", x, DstT=small, gradients=False)
    compare("Cast", narrowed, DstT=wide, gradients=False)


def test_complex_to_bool_looks_only_at_the_real_part():
    compare("Cast", [1j, 2 + 1j], DstT="bool")


def test_scalars_and_empty_tensors():
    compare("Cast", 1.5, DstT="float64", Truncate=True)
    compare("Cast", np.zeros((1, 0, 10)), DstT="float32")


def test_strings_cast_only_to_strings():
    compare("Cast", ["a"], DstT="string")
    both_refuse("Cast", ["1"], DstT="float32")
    both_refuse("Cast", [1], DstT="string")
