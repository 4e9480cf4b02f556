import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "numba_kernel.py"

OVERRIDE = """
import numpy as np
import opforge as of
of.get_op("Sigmoid").kernel(lambda x: x + 1, T="float")
print(of.ops.sigmoid(np.ones(1 << 20, np.float32)).mean())
"""


def output_of(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def test_the_example():
    first, report = output_of(EXAMPLE).splitlines()
    assert first == "Tensor([2. , 3. , 1.5], dtype=float32)"
    assert report.startswith("Smooth passed")


def test_a_users_kernel_beats_the_tuned_one():
    assert output_of("-c", OVERRIDE) == "2.0\n"
