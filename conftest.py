"""Runs the examples in docstrings and docs as tests, and keeps tests' ops apart."""

import contextlib
import doctest
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser

import opforge as of
from opforge import devices
from opforge.registry import DEFAULT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Each of these imports a framework that only tests/peers may count on.
collect_ignore = [
    f"src/opforge/bridges/{name}" for name in ("dask.py", "jax.py", "tensorflow.py", "torch")
]
collect_ignore += ["src/opforge/formats/onnx"]
# So do some of the modules that tests share, none of which has doctests.
collect_ignore += [p for p in Path(__file__).parent.glob("tests/*.py") if not p.match("test_*")]


@contextlib.contextmanager
def _default_registry_restored():
    before = dict(DEFAULT._stacks)
    yield
    for name in {*before, *DEFAULT._stacks}:
        if DEFAULT._stacks.get(name) != before.get(name):
            DEFAULT._set(name, before.get(name, ()))


@pytest.fixture(autouse=True)
def _isolated(request, doctest_namespace):
    doctest_namespace.update(of=of, np=np)
    if request.path.suffix == ".md":  # a page's examples build on each other
        yield
    else:
        with _default_registry_restored():
            yield


def _open_page(namespace):
    stack = namespace["_page"] = contextlib.ExitStack()
    stack.enter_context(_default_registry_restored())
    stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
    stack.enter_context(mock.patch.dict(devices._devices, cpu=devices.CPU, clear=True))
    namespace["__name__"] = "page"


pytest_collect_file = Sybil(
    parsers=[PythonCodeBlockParser(doctest_optionflags=doctest.ELLIPSIS), SkipParser()],
    patterns=["*.md"],
    excludes=["ops.md"],  # generated from docstrings that are run themselves
    setup=_open_page,
    teardown=lambda namespace: namespace["_page"].close(),
).pytest()
