"""The compiler, its cache and its errors."""

import os
import subprocess
import sys

import numpy as np
import pytest

import opforge as of
from cpp_ops import cpp
from declaring import declare, raises

needs_compiler = pytest.mark.needs(program="c++")
ONE = np.float32([1])
SOURCE = """#include <opforge/kernel.h>
#include "factor.h"
template <typename T>
void scale(opforge::In<T> x, opforge::Out<T> y, double by, int64_t plus) {
  static_assert(sizeof(T) == 4, "only float is called");
  y[0] = x[0] * by * FACTOR + plus;
}
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A name that needs quoting in a shell and in C++, and a cache of its own."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (folder := tmp_path / 'é "a" $b').mkdir()
    (folder / "factor.h").write_text("#ifndef FACTOR\n#define FACTOR 2\n#endif\n")
    (folder / "scale.cc").write_text(SOURCE)
    return folder / "scale.cc"


def scale(*attrs):
    attrs = ["T: {float, double}", *(attrs or ["by: float = 1", "plus: int = 0"])]
    return declare(name="Scale", attrs=attrs, inputs=["x: T[1]"], outputs=["y: T[1]"])


def run(path, op=None, **options):
    op = op or scale()
    op.kernel(of.cpp(path, "scale", **options))
    return op(ONE).item()


@needs_compiler
def test_the_source_its_includes_and_the_flags_all_take_effect(path):
    op = scale()
    assert run(path, op) == 2
    assert run(path, op, flags=["-DFACTOR=3"]) == 3
    path.with_name("factor.h").write_text("#define FACTOR 4\n")
    assert run(path, op) == 4
    path.write_bytes(
        b"\xef\xbb\xbf" + SOURCE.replace("+ plus", "+ 1").replace("\n", "\r\n").encode()
    )
    assert (run(path, op), len(op.kernels)) == (5, 1)


@needs_compiler
def test_a_dtype_is_not_compiled_from_a_newer_source_than_the_others(path):
    op = scale()
    assert run(path, op) == 2
    path.write_text(SOURCE.replace("== 4", "> 0"))
    with raises(of.KernelError, "Scale", "has changed", "Register the kernel again"):
        op(np.ones(1))


@needs_compiler
def test_a_flag_may_name_an_object_file_beside_the_source(path):
    path.with_name("factor.h").write_text("int factor();\n#define FACTOR factor()\n")
    path.with_name("other.cc").write_text("int factor() { return 6; }")
    subprocess.run(["c++", "-fPIC", "-c", "other.cc"], cwd=path.parent, check=True)
    assert run(path, flags=["other.o"]) == 6


@needs_compiler
def test_processes_share_the_cache_and_mend_it(path, tmp_path, monkeypatch):
    program = f"""
import opforge as of
op = of.register_op("Scale").attr("T: {{float}}").attr("by: float = 1").attr("plus: int = 0")
op.input("x: T[1]").output("y: T[1]").kernel(of.cpp({str(path)!r}, "scale"))
assert op([1]).tolist() == [2]"""
    (spy := tmp_path / "spy").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/log\nexec c++ "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("CXX", f"{spy} -Wall")
    racing = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(2)]
    assert [process.wait() for process in racing] == [0, 0]

    def compilations():
        (tmp_path / "log").write_text("")
        assert run(path) == 2
        return sum("-E" not in line.split() for line in (tmp_path / "log").read_text().splitlines())

    assert compilations() == 0
    for file in (tmp_path / "cache" / "opforge").iterdir():
        file.write_bytes(file.read_bytes()[:-100])
    assert compilations() == 2


@needs_compiler
def test_an_error_shows_the_users_line_and_the_expected_signature(path):
    path.write_text(SOURCE.replace("x[0]", "z[0]"))
    expected = "void scale(opforge::In<T> x, opforge::Out<T> y, double by, int64_t plus);"
    with raises(of.KernelError, "Scale: kernel scale at", "scale.cc:6:", "z[0]", expected):
        run(path)


@needs_compiler
def test_attrs_in_the_wrong_order_do_not_compile(path):
    with raises(of.KernelError, "does not compile", "int64_t plus, double by);"):
        run(path, scale("plus: int = 0", "by: float = 1"))


@needs_compiler
def test_a_function_that_is_only_declared_is_named(path):
    path.with_name("factor.h").write_text('extern "C" int missing();\n#define FACTOR missing()\n')
    with raises(of.KernelError, "Scale", "cannot be loaded", "missing"):
        run(path)


@needs_compiler
def test_fast_math_stays_within_the_kernel(path):
    assert run(path, flags=["-ffast-math"]) == 2
    assert np.float32(1e-40) * np.float32(1) > 0


def test_without_a_compiler_another_kernel_runs(path, monkeypatch):
    monkeypatch.setenv("CXX", os.devnull + "/c++")
    with raises(of.DispatchError, "Scale has no kernel", "no C++ compiler", "set CXX"):
        run(path)
    op = scale()
    op.kernel(lambda x: x * 7)
    assert run(path, op) == 7
    assert "kernel scale at" in str(of.check_op(op))


@pytest.mark.parametrize(
    ("arguments", "options", "text"),
    [
        (["nowhere.cc", "f"], {}, "there is no C++ file"),
        (["kernels.cc", "f(); evil"], {}, "not the name of a C++ function"),
        (["kernels.cc", "f"], {"flags": "-O2"}, "flags is a list of strings"),
        (["kernels.cc", "f"], {"flags": ["other.cc"]}, "'other.cc' is no flag"),
    ],
)
def test_bad_arguments(arguments, options, text):
    with raises(of.RegistrationError, text):
        of.cpp(*arguments, **options)


@pytest.mark.parametrize(
    ("parts", "options", "text"),
    [
        ({"attrs": ["N: int"], "inputs": ["x: N * float"]}, {}, "no list of tensors"),
        ({"inputs": ["x: string"]}, {}, "takes no string"),
        ({"attrs": ["s: shape"]}, {}, "no attr of type shape"),
        ({"outputs": ["y: float[_k]"]}, {}, "_k cannot depend on the data"),
        ({}, {"device": "cuda"}, "runs on the CPU"),
        ({}, {"library": "torch"}, "cannot have library='torch'"),
    ],
)
def test_what_a_compiled_kernel_cannot_take_is_refused_by_name(parts, options, text):
    with raises(of.RegistrationError, "My", text):
        declare(**parts).kernel(cpp("twice"), **options)
