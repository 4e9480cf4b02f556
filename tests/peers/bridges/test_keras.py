"""Keras takes one back end for each process, so the tests in keras_cases.py run in others."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest

import keras_cases
import opforge as of
from declaring import raises, run_module
from keras_cases import DECLARATION, X, model_of, times

# Nothing of opforge's runs between the declaration and the load. Then pytest takes over.
PROGRAM = """
import sys
{imports}
exec({declaration!r}, {{"__name__": "ours", "of": of, "registry": None, "factor": 2}})
import keras, numpy as np, pytest
y = keras.saving.load_model(sys.argv[1]).predict(np.float32([[[-1, 0, 1, 2]]]), verbose=0)
assert y.tolist() == [[[0, 0, 8, 16]]], y
options = ["-q", "-p", "no:cacheprovider", "-W", "ignore::pytest.PytestAssertRewriteWarning"]
sys.exit(pytest.main([*options, sys.argv[2]]))
"""


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("backend", "imports"),
    [
        ("tensorflow", "import opforge as of"),
        ("jax", "import keras, opforge as of"),
        ("torch", "import opforge as of, keras"),
    ],
    ids=["tensorflow", "jax", "torch"],
)
def test_a_fresh_process_loads_a_file_and_passes_the_cases(backend, imports, tmp_path):
    op = run_module("ours", DECLARATION, factor=2, registry=None)["op"]
    steps = keras.layers.Activation(op), keras.layers.Lambda(op), of.ops.relu, op
    model_of(*steps).save(path := tmp_path / "model.keras")
    program = PROGRAM.format(imports=imports, declaration=DECLARATION)
    command = [sys.executable, "-c", program, path, keras_cases.__file__]
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_release_below_the_bound_is_refused(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.9.2")
    with raises(of.OpForgeError, "needs keras 3.10 or later, but 3.9.2 is installed"):
        keras.layers.Activation(times()).get_config()


def test_a_hook_that_has_gone_is_reported(monkeypatch):
    layer = keras.layers.Activation(times(types="float"), dtype="mixed_float16")
    monkeypatch.delattr("keras.src.backend.common.variables.get_autocast_scope")
    with raises(of.OpForgeError, f"keras {keras.__version__} lacks a hook", "3.10 to "):
        layer.call(keras.ops.convert_to_tensor(X.astype(np.float16)))
