"""Stubs are judged by mypy, in one run over a project such as a user would have."""

import ast
import os
import re
import subprocess
import sys

import pytest

OPS = r'''
from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
from collections.abc import AsyncIterator, Iterator
from fractions import Fraction as Ratio
from typing import NamedTuple, TypeVar, overload

import numpy as np

import opforge as of

Pool = (
    of.register_op("Pool")
    .attr("T: {half, float}")
    .attr("padding: {'SAME', 'VALID'}")
    .attr("rank: {1, 2} = 1")
    .attr("eps: float = inf")
    .attr("sizes: list(int) = [1]")
    .attr("modes: list({'a', 'b'}) = []")
    .attr("out: {int32, double} = int32")
    .attr("size: shape = [1]")
    .input("x: T")
    .output("y: T")
)
Odd: of.Op = (
    of.register_op("Ns>Odd")
    .attr("N: int")
    .attr(r"""from: {'"', '\\', '\n', '\377'} = '"' """)
    .attr("name: bool = true")
    .input("self: N * float")
    .output("list: N * float")
    .output("lambda: float")
    .doc('Says """ and \\N{x} <b>|\x1b\nthen ends in \\"')
)
Loss = (
    of.register_op("Loss")
    .attr("N: int")
    .attr("mode: {'sum', 'mean'}")
    .attr("ignore: int = None", doc='Skips """ this \\ class.')
    .input("h: float")
    .input("bias: float?", doc="Added to the logits.")
    .input("target: int64")
    .input("masks: N * bool?")
    .output("loss: float")
)
Create = of.register_op("Create").output("table: resource")
Find = of.register_op("Find").input("table: resource").input("fallback: variant?")
Alias = Pool
A, B = (of.register_op(name).attr("k: int") for name in "AB")
ops = of.ops
registry = of.Registry()
of.register_op("Private", registry=registry).attr("side: {'left'}")


@Pool.kernel(T="float")
def pool(x: np.ndarray, *, padding: str) -> np.ndarray:
    return x


@Pool.gradient
def _(ctx, dy):
    return dy


def list() -> int:
    return 1


LIMIT = 10
HALF = Ratio(1, 2)
X = TypeVar("X")
globals()["DYNAMIC"] = 1
try:
    import tomllib
finally:
    print("loaded")
with of.Graph() as graph:
    of.constant(1)


class Color(enum.Enum):
    RED = 1


class Pair(NamedTuple):
    left: int
    right: int = 0


@dataclasses.dataclass
class Config:
    depth: int

    def __post_init__(self) -> None:
        self.width = 2 * self.depth


class Model:
    """A model."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.label: str = ""
        self.a, self.b = 1, 2

    @property
    def twice(self) -> int:
        return 2 * self.size


@overload
def echo(x: int) -> int: ...
@overload
def echo(x: str) -> str: ...
def echo(x):
    return x


@functools.cache
def first(x: X) -> X:
    return x


@contextlib.contextmanager
def opened() -> Iterator[int]:
    yield 1


async def stream() -> AsyncIterator[int]:
    yield 1


if __name__ == "__main__":
    only_in_a_script = 1
'''

RIGHT = r"""
import numpy as np
from typing import assert_type

import library
import my_ops
import opforge as of
from library import Blur
from my_ops import *
from my_ops import Ratio

x = np.ones(3, np.float32)
Pool(x, "SAME")
Pool([1.0], padding="VALID", rank=2, eps=1, sizes=(1, np.int64(2)), modes=["a"], name="n")
Pool(x, "SAME", eps=np.float32(1), sizes=range(2), size=[None, 2], T=np.float32)
Pool(x, "SAME", out="float64", sizes=np.arange(2), size=None, T="DT_HALF")
Pool(x, "SAME", out=of.as_dtype("int32"), size=of.Shape([1]), T=x.dtype)
Odd(self=[x, x], from_="\\", name_=False).list.append(x)
values, value = Odd((x,), "\udcff")
Loss(x, None, x, None, "sum"), Loss(x, x, x, [x], "sum", 1), Loss(x, None, x, mode="sum")
Loss(x, target=x, mode="sum", ignore=None), Loss(mode="sum", target=x, h=x, masks=None)
Loss(x, x, target=x, mode="sum"), Loss(x, None, x, [x], mode="sum", ignore=1)
table: of.Handle[object] = Create()
Find(table), Find(Create(), None), Find(of.placeholder("resource"), fallback=of.Handle(1))
print(Create().value, Create().node)
A(1), B(k=2), Alias(x, "SAME"), Blur(x, "box")
ops.pool(x, "SAME"), ops.ns.odd([x]).lambda_, ops.relu(x), ops.declared_later(1)
registry.ops.private("left")
of.breaking_changes(Pool.op_def, registry.get("Private").op_def)
handle: of.Op = Pool
assert_type(library.filters.Blur, of.Op)


@Pool.kernel(T="half")
def more(x: int) -> int:
    return x


pool(x, padding="any")
assert_type(list(), int)
assert_type(LIMIT, int)
assert_type(HALF, Ratio)
assert_type(graph, of.Graph)
assert_type(Pair(1).right, int)
assert_type(Model(1).size + Model(1).twice, int)
assert_type(Model(1).label, str)
assert_type(echo("a"), str)
print(DYNAMIC, Color.RED.value, Config(1).width, Model(1).b, my_ops.np.pi, first.cache_info())
with opened() as number:
    assert_type(number, int)


async def main() -> None:
    async for item in stream():
        assert_type(item, int)
"""

WRONG = {
    'Pool(1, "SMAE")': "arg-type",
    'Pool(1, "SAME", rank=3)': "arg-type",
    'Pool(1, "SAME", modes=["c"])': "list-item",
    'Pool(1, "SAME", out="int8")': "arg-type",
    'Pool(1, "SAME", eps="small")': "arg-type",
    'Pool(1, "SAME", sizes=[1.5])': "list-item",
    'Pool(1, "SAME", stride=1)': "call-arg",
    "Pool(1)": "call-arg",
    'Loss(1, mode="sum")': "call-overload",
    'Loss(1, None, mode="sum")': "call-overload",
    "Loss(1, None, 1)": "call-overload",
    "Loss(1, None, 1, None)": "call-overload",
    'Loss(1, target=1, mode="sum", ignore="a")': "call-overload",
    'Loss(1, None, 1, 1.0, "sum")': "call-overload",
    'Pool(1, "SAME", rank=None)': "arg-type",
    "Find({})": "arg-type",
    "Find(None)": "arg-type",
    "Find(Create(), 1)": "arg-type",
    'Alias(1, "SMAE")': "arg-type",
    'B("one")': "arg-type",
    "Odd(1.0)": "arg-type",
    "Odd([1.0]).missing": "attr-defined",
    'Blur(1, "bx")': "arg-type",
    'ops.pool(1, "SMAE")': "arg-type",
    'ops.max_pool(1, [1], [1], "SMAE")': "arg-type",
    'registry.ops.private("right")': "arg-type",
    'Model("big")': "arg-type",
    "Config(1, 2)": "call-arg",
    "only_in_a_script": "name-defined",
}
WRONG_HEADER = "from library import Blur\nfrom my_ops import *\n"

FILES = {
    "my_ops.py": OPS,
    "library/__init__.py": "from .filters import Blur\n__all__ = ['Blur']\n",
    "library/filters.py": "import opforge as of\n"
    """Blur = of.register_op("Blur").input("x: float").attr("kind: {'box'}")\n""",
    "right.py": RIGHT,
    "wrong.py": WRONG_HEADER + "\n".join(WRONG) + "\n",
}


def run(folder, *command):
    return subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, capture_output=True, encoding="utf-8"
    )


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "library").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    for source, stub in (("my_ops.py", "my_ops.pyi"), ("library", "library/__init__.pyi")):
        result = run(folder, "opforge", "stubs", source, "-o", stub)
        assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def errors(project):
    options = "--strict", "--config-file=", f"--cache-dir={os.devnull}"  # no run would read a cache
    result = run(project, "mypy", *options, "right.py", "wrong.py")
    assert result.returncode == 1, result.stdout + result.stderr
    return [line for line in result.stdout.splitlines() if ": error: " in line]


def test_right_calls_and_the_other_names_pass(errors):
    assert [line for line in errors if not line.startswith("wrong.py")] == []


@pytest.mark.parametrize(("number", "call"), [*enumerate(WRONG, WRONG_HEADER.count("\n") + 1)])
def test_wrong_calls_are_rejected(errors, number, call):
    codes = re.findall(rf"^wrong\.py:{number}: .*\[(.+)\]$", "\n".join(errors), re.MULTILINE)
    assert codes == [WRONG[call]]


def test_doc_text_stays_text(project):
    tree = ast.parse((project / "my_ops.pyi").read_text(encoding="utf-8"))
    (odd,) = (item for item in tree.body if getattr(item, "name", "") == "_NsOddOp")
    assert 'Says """ and \\N{x} <b>|\x1b\nthen ends in \\"' in ast.get_docstring(odd.body[0])


def test_each_overload_has_the_docs_of_the_arguments(project):
    tree = ast.parse((project / "my_ops.pyi").read_text(encoding="utf-8"))
    (loss,) = (item for item in tree.body if getattr(item, "name", "") == "_LossOp")
    (doc,) = set(map(ast.get_docstring, loss.body))
    assert "Added to the logits." in doc
    assert 'Skips """ this \\ class.' in doc
