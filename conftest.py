"""Runs the examples in docstrings and docs as tests, and keeps tests' ops apart."""

import contextlib
import doctest
import gc
import signal
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser

import opforge as of
import programs
from opforge.core.registry import DEFAULT
from opforge.data import libraries as devices
from opforge.releases import is_at_least

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

gc.set_threshold(20_000)  # tests make many short-lived graphs, which are full of cycles

# A background job ignores Ctrl-C, and so would its children. The tests of that would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Each of these imports a framework that only tests/peers may count on.
collect_ignore = [
    f"src/opforge/bridges/{name}" for name in ("dask.py", "jax", "keras", "tensorflow", "torch")
]
collect_ignore += ["src/opforge/formats/onnx"]
collect_ignore += [f"src/opforge/native/{name}" for name in ("numba", "pruning.py", "target.py")]
# So do some of the modules that tests share, none of which has doctests.
collect_ignore += [p for p in Path(__file__).parent.glob("tests/*.py") if not p.match("test_*")]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail each test that would skip")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for name, wanted in mark.kwargs.items():
            if name == "program":
                programs.require(wanted)
            elif not is_at_least(name, wanted):
                pytest.skip(f"needs {name} {wanted} or later")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips forbids this: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="module")
def _survivors_frozen():
    """Keep the collector from walking all modules, test items and reports again and again."""
    gc.collect()
    gc.freeze()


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
    if _is_on_a_page(request.node):
        yield
    else:
        with _default_registry_restored():
            yield


def _is_on_a_page(item):
    """The examples on a page of the docs build on each other, and so stay together."""
    return item.path.suffix == ".md"


def pytest_itemcollected(item):
    if _is_on_a_page(item) and ".draw().render(" in str(item.example.parsed):
        item.add_marker(pytest.mark.needs(program="dot"))


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Selecting an example, as with -k or -m, selects the rest of its page."""
    examples = list(filter(_is_on_a_page, items))
    yield
    pages = {item.path for item in items if _is_on_a_page(item)}
    items[:] = [item for item in items if not _is_on_a_page(item)]
    items += [example for example in examples if example.path in pages]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file runs in one worker, which keeps a page whole and sets up a module's fixtures once."""
    from xdist.scheduler import LoadFileScheduling

    return LoadFileScheduling(config, log)


def _open_page(namespace):
    stack = namespace["_page"] = contextlib.ExitStack()
    stack.enter_context(_default_registry_restored())
    stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
    stack.enter_context(mock.patch.dict(devices._devices, cpu=devices.CPU, clear=True))
    namespace["__name__"] = "page"


pytest_collect_file = Sybil(
    parsers=[PythonCodeBlockParser(doctest_optionflags=doctest.ELLIPSIS), SkipParser()],
    patterns=["*.md"],
    excludes=["api.md", "ops.md"],  # generated from docstrings that are run themselves
    setup=_open_page,
    teardown=lambda namespace: namespace["_page"].close(),
).pytest()
