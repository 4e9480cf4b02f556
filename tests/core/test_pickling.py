import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest

import opforge as of
from declaring import unary

DECLARATION = """
import opforge as of
Twice = of.register_op("Twice").input("x: float").output("y: float").shape_fn(lambda x: x)
Twice.kernel(lambda x: 2 * x)
Twice.gradient_kernel(lambda ctx, dy: 2 * dy)
"""
IN_A_WORKER = """
import multiprocessing
import opforge as of

def work(op, graph, tensor):
    return op(tensor).item(), of.Session(graph).run("y", {"x": tensor}).item()

if __name__ == "__main__":
    with of.Graph() as graph:
        x = of.placeholder("float", name="x")
        of.ops.identity(of.gradients(Twice(x) * x, x), name="y")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply_async(work, (Twice, graph, of.Tensor(3.0))).get(60))
"""
IN_MAIN_ONLY = """
import opforge as of
def twice(x): return 2 * x
def twice_gradient(ctx, dy): return 2 * dy
if __name__ == "__main__":
    Twice = of.register_op("Twice").input("x: float").output("y: float")
    Twice.kernel(twice), Twice.gradient_kernel(twice_gradient)
"""
KERNEL_IN_MAIN = """
from my_ops import Twice
def faster(x): return 3 * x
if __name__ == "__main__":
    Twice.kernel(priority=1)(faster)
"""


def python(folder, source, data=None):
    (folder / "script.py").write_text(source)
    return subprocess.run(
        [sys.executable, "script.py"], cwd=folder, input=data, capture_output=True
    )


@pytest.mark.parametrize(
    ("preamble", "expected"),
    [
        ("from my_ops import Twice", b"(6.0, 12.0)"),
        (DECLARATION, b"(6.0, 12.0)"),
        (IN_MAIN_ONLY, b"(6.0, 12.0)"),
        (KERNEL_IN_MAIN, b"(9.0, 15.0)"),
    ],
    ids=["module", "script", "main only", "kernel added"],
)
def test_ops_graphs_and_tensors_run_in_a_spawned_process(tmp_path, preamble, expected):
    (tmp_path / "my_ops.py").write_text(DECLARATION)
    result = python(tmp_path, preamble + IN_A_WORKER)
    assert result.stdout.strip() == expected, result.stderr.decode()


def test_a_missing_or_changed_module_is_named(tmp_path):
    module = tmp_path / "my_ops.py"
    module.write_text(DECLARATION)
    dump = "import my_ops, pickle, sys; pickle.dump(my_ops.Twice, sys.stdout.buffer)"
    load = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    data = python(tmp_path, dump).stdout
    module.write_text(DECLARATION.replace("x: float", "x: double"))
    assert b"Twice is declared differently here" in python(tmp_path, load, data).stderr
    module.unlink()
    assert b"Twice needs the module 'my_ops'" in python(tmp_path, load, data).stderr


def test_cloudpickle_carries_an_op_that_no_module_declares(tmp_path):
    op = unary(lambda x: x if x <= 0 else op(x - 1) + 2)
    load = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(3).item())"
    assert python(tmp_path, load, cloudpickle.dumps(op)).stdout.strip() == b"6"


@pytest.mark.parametrize("op", [of.ops.relu, of.ops.const, unary(np.negative)], ids=str)
def test_in_its_own_process_an_op_comes_back_as_itself(op):
    assert pickle.loads(pickle.dumps(op)) is op


def test_a_lambda_that_the_other_process_never_registered_is_not_passed_over(tmp_path):
    script = """
import pickle, sys
if sys.stdin.read(1):
    Twice.kernel(priority=1)(lambda x: 10 * x)
    open("op", "wb").write(pickle.dumps(Twice))
else:
    pickle.load(open("op", "rb"))
"""
    python(tmp_path, DECLARATION + script, b"save")
    assert b"Twice lacks what line 9 " in python(tmp_path, DECLARATION + script, b"").stderr


def test_a_copy_follows_the_original_when_it_is_sent_again(tmp_path):
    op = unary(lambda x: x)
    op.gradient(lambda ctx, dy: 2 * dy)
    first = cloudpickle.dumps(op)
    op.gradient_kernel(lambda ctx, dy: 5 * dy)
    load = """
import opforge as of, pickle, sys
ops = [pickle.load(sys.stdin.buffer) for _ in range(2)]
print(of.grad(ops[1])(1.0).item())
"""
    assert python(tmp_path, load, first + cloudpickle.dumps(op)).stdout.strip() == b"5.0"
