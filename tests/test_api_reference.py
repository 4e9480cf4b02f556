"""docs/api.md lists every public name, with its docstring as it is today."""

import inspect
import operator
import re

import griffe
import pytest

import api_reference
import opforge as of
from api_reference import PAGE, PLUMBING, TASKS, find

PATHS = [path for task in TASKS for path in task.paths]


@pytest.fixture(scope="module")
def package():
    return api_reference.load()


def test_the_page_is_current(package):
    is_current = PAGE.read_text(encoding="utf-8") == api_reference.render(package)
    assert is_current, "docs/api.md is out of date; run `make docs`"


def test_each_exported_name_belongs_to_one_task(package):
    exported = {
        find(package, f"{task.module}.{name}").path
        for task in TASKS
        for name in find(package, task.module).exports
    }
    assert sorted(find(package, path).path for path in PATHS) == sorted(exported)


def test_only_members_that_exist_are_left_out(package):
    classes = {item.name: item for item in (find(package, path) for path in PATHS)}
    for owner, names in PLUMBING.items():
        assert set(names.split()) <= set(classes[owner].all_members), owner


@pytest.mark.parametrize(
    ("source", "blamed"),
    [
        ("def Thing(): ...", "Thing"),
        ("class Thing: ...", "Thing"),
        ("class Thing:\n 'A thing.'\n def use(self): ...", "Thing.use"),
        ("class Thing:\n 'A thing.'\n @property\n def size(self): ...", "Thing.size"),
    ],
)
def test_a_name_without_a_docstring_is_refused(source, blamed):
    with (
        griffe.temporary_visited_module(source) as module,
        pytest.raises(ValueError, match=f"{blamed} has no docstring"),
    ):
        list(api_reference.entry("Thing", module["Thing"]))


@pytest.mark.parametrize("name", ["Op.kernel", "Layer.__init__", "Tensor.reshape", "placeholder"])
def test_parameters_are_shown_as_python_shows_them(package, name):
    function = operator.attrgetter(name)(of)
    shown = ", ".join(api_reference.parameters(find(package, f"opforge.{name}")))
    real = str(inspect.signature(function)).removeprefix("(self, ").removeprefix("(")
    assert shown.replace("'", "") == real.rpartition(") ->")[0].replace("'", "")


def test_links_lead_to_pages_that_exist():
    pages = set(re.findall(r"\]\(([\w-]+\.md)\)", PAGE.read_text(encoding="utf-8")))
    assert pages
    assert pages <= {path.name for path in PAGE.parent.iterdir()}
