import importlib
import importlib.util
import sys

import pytest

from opforge.support.importing import when_imported


@pytest.fixture
def seen(tmp_path, monkeypatch):
    (tmp_path / "latecomer.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield []
    sys.modules.pop("latecomer", None)


def test_the_action_waits_for_the_import(seen):
    for _ in range(2):
        when_imported("latecomer", lambda module: seen.append(module.answer))
    assert importlib.util.find_spec("latecomer").loader.get_source("latecomer") == "answer = 42"
    assert seen == []
    module = importlib.import_module("latecomer")
    assert seen == [42, 42]
    assert type(module.__loader__) is type(module.__spec__.loader) is type(importlib.__loader__)


def test_a_module_that_is_already_there_is_acted_on_at_once(seen):
    module = importlib.import_module("latecomer")
    when_imported("latecomer", seen.append)
    assert seen == [module]


def test_a_module_that_does_not_exist_stays_missing(seen):
    when_imported("never_there", seen.append)
    assert importlib.util.find_spec("never_there") is None
