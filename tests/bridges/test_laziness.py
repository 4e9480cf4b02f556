import subprocess
import sys

import numpy as np
import pytest

import opforge as of
from declaring import raises, unary
from opforge.bridges import to_jax, to_tensorflow, to_torch

NATIVES = {"torch": to_torch, "jax": to_jax, "tensorflow": to_tensorflow}

PROGRAM = """
import inspect, sys

class Watcher:
    def find_spec(self, name, path, target=None):
        if name in ("torch", "jax", "tensorflow", "keras", "dask"):
            print(name)

sys.meta_path.insert(0, Watcher())
import opforge as of, opforge.bridges
of.ops.neg([1.0]), of.check_op("Neg"), inspect.getmembers(of.ops.neg)
"""


@pytest.fixture
def no_frameworks(monkeypatch):
    for name in NATIVES:
        monkeypatch.setitem(sys.modules, name, None)


def test_nothing_looks_for_a_framework_unasked():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True) == ""


@pytest.mark.usefixtures("no_frameworks")
@pytest.mark.parametrize("name", NATIVES)
def test_a_missing_framework_names_its_extra(name):
    with raises(of.OpForgeError, f"this needs {name}", f"opforge[{name}]"):
        NATIVES[name](of.ops.neg)


@pytest.mark.parametrize("name", NATIVES)
def test_only_an_op_can_be_bridged(name):
    with raises(of.ValidationError, f"to_{name} takes an op, not 'Neg'"):
        NATIVES[name]("Neg")
    with raises(of.RegistrationError, "a label is a string, not 1"):
        NATIVES[name](of.ops.neg, label=1)


@pytest.mark.usefixtures("no_frameworks")
def test_check_op_says_when_it_has_no_framework_to_compare_with():
    report = of.check_op("Neg", all_frameworks=True)
    assert "none of PyTorch, JAX and TensorFlow is installed" in report.notes


def test_a_look_alike_is_not_taken_for_a_frameworks_tensor():
    impostor = type("Tensor", (), {"__module__": "torch", "dtype": np.dtype("float32")})
    with raises(of.ValidationError, "is not an array"):
        unary(lambda x: x)(impostor())
