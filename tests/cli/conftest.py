import sys

import pytest


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    """Commands run in an empty folder, and the modules that they import from it are forgotten."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)
