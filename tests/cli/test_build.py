"""What `opforge build` refuses. tests/peers/native runs what it writes."""

import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from opforge.cli import main

PRELUDE = """\
import opforge as of

def declare(name, *, output="y: T[n]", input="x: T[n]", function="copy", **options):
    op = of.register_op(name).attr("T: {half, float}").input(input).output(output)
    return op, lambda: op.kernel(of.cpp("copy.cc", function), **options)

"""
KERNEL = """\
#include <opforge/kernel.h>
template <typename T>
void copy(opforge::In<T> x, opforge::Out<T> y) {
  static_assert(sizeof(T) == 4, "only registered dtypes are instantiated");
  for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i];
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("copy.cc").write_text(KERNEL)
    Path("my_ops.so").write_text("old")
    yield
    sys.modules.pop("my_ops", None)


def build(source, *options):
    Path("my_ops.py").write_text(PRELUDE + source)
    words = ["build", "my_ops.py", "--for", "onnxruntime", "--out", "my_ops.so", *options]
    return CliRunner().invoke(main, words, catch_exceptions=False)


def refusal(source, *options):
    result = build(source, *options)
    assert result.exit_code == 1
    assert {path.name for path in Path().iterdir()} == {"copy.cc", "my_ops.py", "my_ops.so"}
    assert Path("my_ops.so").read_text() == "old"
    return result.output


def test_each_op_that_cannot_be_built_is_named_with_its_reason():
    output = refusal(
        "op, add = declare('Shaped'); op.shape_fn(lambda x: x); add()\n"
        "op, add = declare('Checked'); op.check(lambda x: True); add()\n"
        "declare('Open', output='y: T[_]')[1]()\n"
        "declare('Updates', input='x: Ref(T[n])')[1]()\n"
    )
    assert "Shaped cannot be built: the shape function <lambda> at " in output
    assert "Checked cannot be built: the check <lambda> at " in output
    assert "Open cannot be built: no pattern gives the shape of output y" in output
    assert "Updates cannot be built: it has a Ref input" in output


def test_there_must_be_a_compiled_kernel():
    assert "no op has a compiled kernel: Plain" in refusal("declare('Plain')")


def test_a_misspelt_op_is_refused():
    assert "Did you mean 'Copy'?" in refusal("declare('Copy')[1]()", "--op", "Cpy")


def test_there_must_be_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "Copy cannot be built: no C++ compiler" in refusal("declare('Copy')[1]()")


@pytest.mark.needs(program="c++")
def test_a_compile_error_leaves_the_old_file():
    assert "copy.cc:4" in refusal("declare('Copy')[1]()")


@pytest.mark.needs(program="c++")
def test_it_notes_what_runs_only_in_python():
    result = build(
        "op, add = declare('Copy', T='float32'); add()\n"
        "op.kernel(lambda x: x); op.kernel(lambda x: x, label='slow')\n"
        "declare('Plain'); declare('Open', output='y: T[_]')[1]()\n",
        *("--op", "Copy", "--op", "Plain"),
    )
    assert result.output.splitlines() == [
        "Note: Python will import my_ops.so in place of my_ops.py. Name it libmy_ops.so",
        "Note: Plain has no compiled kernel",
        "Note: Copy has no compiled kernel for T=float16",
        "Note: Copy's kernels with the label 'slow' are left out",
        "Wrote my_ops.so for onnxruntime, with Copy",
    ]
    assert Path("my_ops.so").read_bytes().startswith(b"\x7fELF")
