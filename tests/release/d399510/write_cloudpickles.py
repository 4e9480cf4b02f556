"""How commit d399510 wrote `cloudpickles.pkl`, on Python 3.11 and in the way of write_files.py."""

import pickle
import sys
from pathlib import Path

import cloudpickle

import released
from opforge.bridges import to_jax, to_tensorflow

with released.stored_ops() as ops:
    functions = {
        "jax": to_jax(ops.Scale, label="plus 100"),
        "tensorflow": to_tensorflow(ops.Scale),
        "using": ops.Kinds.using(""),
    }
    for name, module in list(sys.modules.items()):  # or cloudpickle would record their paths
        if name.startswith("opforge."):
            module.__file__ = name
    pickles = {name: cloudpickle.dumps(item, protocol=4) for name, item in functions.items()}
Path("cloudpickles.pkl").write_bytes(pickle.dumps(pickles, protocol=4))
