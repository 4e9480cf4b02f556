import json
import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from opforge.cli import main

SOURCE = """\
import opforge as of
print("importing")
Scale = of.register_op("Scale").attr("by: float = 2").input("x: float").doc("Scales é.")
Shift = of.register_op("Shift").attr("by: int")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_ops.py").write_text(SOURCE, encoding="utf-8")
    yield
    sys.modules.pop("my_ops", None)


def opforge(*args):
    return CliRunner().invoke(main, args, catch_exceptions=False)


def edit(old, new):
    Path("my_ops.py").write_text(SOURCE.replace(old, new), encoding="utf-8")
    sys.modules.pop("my_ops", None)


@pytest.mark.parametrize("command", ["docs", "stubs", "snapshot"])
def test_a_file_gets_what_standard_output_would(command):
    printed = opforge(command, "my_ops.py").stdout
    assert "Scale" in printed
    assert not printed.startswith("importing")
    assert opforge(command, "my_ops", "-o", "out").stdout == ""
    assert Path("out").read_text(encoding="utf-8") == printed


def test_compat_passes_on_harmless_changes_and_names_new_ops():
    opforge("snapshot", "my_ops.py", "-o", "ops.json")
    edit('"by: int")', '"by: int = 1")\nNew = of.register_op("New")')
    result = opforge("compat", "my_ops.py", "ops.json")
    assert result.exit_code == 0
    assert result.stdout == "Not in the snapshot yet: New\n0 breaking changes in 2 ops\n"


def test_compat_fails_on_changed_and_removed_ops():
    data = json.loads(opforge("snapshot", "my_ops.py").stdout)
    data["ops"].append({"name": "Relu"})  # a standard op of the name is no substitute
    Path("ops.json").write_text(json.dumps(data))
    edit("= 2", "= 3")
    result = opforge("compat", "my_ops.py", "ops.json")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "Scale: attr by changed its default from 2.0 to 3.0",
        "Relu: it was removed",
        "2 breaking changes in 3 ops",
    ]


def test_compat_follows_an_optional_input_from_version_to_version():
    opforge("snapshot", "my_ops.py", "-o", "ops.json")
    edit('"x: float")', '"x: float").input("bias: float?")')
    assert opforge("compat", "my_ops.py", "ops.json").exit_code == 0
    opforge("snapshot", "my_ops.py", "-o", "ops.json")
    edit('"x: float")', '"x: float").input("bias: float")')
    assert "input bias is no longer optional" in opforge("compat", "my_ops.py", "ops.json").stdout


def test_compat_names_a_damaged_snapshot():
    Path("ops.json").write_text("{")
    result = opforge("compat", "my_ops.py", "ops.json")
    assert result.exit_code == 1
    assert "cannot read the snapshot 'ops.json': it is not valid JSON" in result.stderr


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def fail(descriptor):
        raise OSError("the disk is full")

    Path("ops.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    assert "the disk is full" in opforge("snapshot", "my_ops.py", "-o", "ops.json").stderr
    assert Path("ops.json").read_text() == "old"
    assert sorted(os.listdir()) == ["my_ops.py", "ops.json"]


def test_source_files_are_not_overwritten():
    result = opforge("stubs", "my_ops.py", "-o", "my_ops.py")
    assert "Python source file" in result.stderr
    assert Path("my_ops.py").read_text(encoding="utf-8") == SOURCE


def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    assert "not a regular file" in opforge("docs", "my_ops.py", "-o", "pipe").stderr
    assert Path("pipe").is_fifo()


def test_a_stub_needs_a_name_to_type():
    edit(SOURCE, "import opforge as of\nof.register_op('Scale')")
    assert "add `ops = of.ops`" in opforge("stubs", "my_ops.py").stderr


@pytest.mark.parametrize(("rule", "status"), [("gradient", 0), ("gradient_kernel", 1)])
def test_compat_knows_whether_graphs_hold_an_ops_gradient_nodes(rule, status):
    opforge("snapshot", "my_ops.py", "-o", "ops.json")
    edit("Shift =", f"Scale.saves().{rule}(lambda ctx: None)\nShift =")
    result = opforge("compat", "my_ops.py", "ops.json")
    assert result.exit_code == status
    assert ("Scale: input x is no longer saved" in result.stdout) == bool(status)
