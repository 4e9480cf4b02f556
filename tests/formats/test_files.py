import io
import os
import subprocess
import sys

import pytest

import opforge as of
from declaring import raises


@pytest.fixture
def graph():
    with of.Graph() as graph:
        of.constant(1, name="one")
    return graph


@pytest.mark.parametrize(
    ("files", "name", "cause"),
    [
        ({"m/saved_model.pb": b""}, "m", "SavedModel"),
        ({"a.pb": b"\x08\x01\x12\x85\x01\n\x03"}, "a.pb", "SavedModel"),
        ({"a.pbtxt": b"saved_model_schema_version: 1\n"}, "a.pbtxt", "SavedModel"),
        ({"a.pb": b"\x08%b\x10%b\x18%b" % ((b"\x85" * 8 + b"\x01",) * 3)}, "a.pb", "fingerprint"),
        ({"a.pb": b"\n\x04\x12\x02\n\0\x12\x0b\n\x09\n\x01a\x12\x04NoOp"}, "a.pb", "MetaGraph"),
        ({"a.pbtxt": b"meta_info_def {\n}"}, "a.pbtxt", "MetaGraph"),
        ({"a.pb": b"\x18\x05"}, "a.pb", "not a GraphDef"),
        ({"m/checkpoint": b""}, "m", "checkpoint"),
        ({"model-5.index": b""}, "model-5", "checkpoint"),
        ({"a.ckpt.meta": b"\n"}, "a.ckpt.meta", "checkpoint"),
        ({"a.data-00000-of-00001": b"1"}, "a.data-00000-of-00001", "checkpoint"),
        ({"a.pb": b"\0" + bytes.fromhex("57fb808b247547db")}, "a.pb", "checkpoint"),
        ({"a.h5": b"\x89HDF\r\n"}, "a.h5", "model.export"),
        ({"a.keras": b"PK\x03\x04"}, "a.keras", "model.export"),
        ({"m/model.weights.h5": b""}, "m", "model.export"),
        ({"a.pb": b"\x1f\x8b\x08\0"}, "a.pb", "gzip"),
        ({"a.tflite": b"\x1c\0\0\0TFL3"}, "a.tflite", "TensorFlow Lite"),
        ({"a.pb": b"version https://git-lfs.github.com/spec/v1\n"}, "a.pb", "Git LFS"),
        ({"m/other": b""}, "m", "a folder"),
        ({"a.json": b"{}"}, "a.json", "must end in one of .pb, .pbtxt"),
    ],
)
def test_what_is_no_graph_file_is_named(tmp_path_factory, files, name, cause):
    folder = tmp_path_factory.mktemp("files")
    for file, content in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_bytes(content)
    with raises(of.FormatError, f"{name}: ", cause):
        of.load_graph(folder / name)


def test_a_graph_may_have_the_name_of_something_else(tmp_path):
    with of.Graph() as graph:
        of.ops.no_op(name="TFL3")
    of.save_graph(graph, tmp_path / "saved_model.pb")
    assert "TFL3" in of.load_graph(tmp_path / "saved_model.pb")


def test_a_missing_file_or_folder_is_named(graph, tmp_path):
    with raises(FileNotFoundError, "absent.pb"):
        of.load_graph(tmp_path / "absent.pb")
    with raises(FileNotFoundError, "absent/model.pb"):
        of.save_graph(graph, tmp_path / "absent" / "model.pb")


def test_a_path_may_be_bytes(graph, tmp_path):
    of.save_graph(graph, os.fsencode(tmp_path / "model.pb"))
    assert "one" in of.load_graph(os.fsencode(tmp_path / "model.pb"))


@pytest.mark.parametrize("path", [None, 3, io.BytesIO(), "a\0.pb"])
def test_what_is_no_path_is_refused(graph, path):
    for function in (of.load_graph, of.load_op_list, lambda path: of.save_graph(graph, path)):
        with raises(of.ValidationError, "path must be the name of a file"):
            function(path)


def test_bad_arguments_to_save_graph_write_nothing(graph, tmp_path):
    with raises(of.FormatError, "must end in one of"):
        of.save_graph(graph, tmp_path / "model")
    with raises(of.ValidationError, "a Graph and then a path"):
        of.save_graph(tmp_path / "model.pb", graph)
    with raises(of.ValidationError, "no node 'two'"):
        of.save_graph(graph, tmp_path / "model.pb", outputs=["two"])
    with raises(of.ValidationError, "another graph"):
        of.save_graph(of.Graph(), tmp_path / "model.pb", outputs=graph.value("one"))
    with graph:
        of.constant("\ud800", name="broken")
    with raises(of.FormatError, "node 'broken' holds a broken string"):
        of.save_graph(graph, tmp_path / "model.pb")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_keeps_the_old_file(graph, path, monkeypatch):
    def fail(descriptor):
        raise OSError("the disk is full")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with raises(OSError, "the disk is full"):
        of.save_graph(graph, path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, b"old")]


def test_saving_keeps_links_and_permissions(graph, tmp_path):
    real, link = tmp_path / "real.pb", tmp_path / "link.pb"
    real.touch(0o640)
    link.symlink_to(real)
    of.save_graph(graph, link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert "one" in of.load_graph(real)


def test_only_a_regular_file_is_replaced(graph, path):
    os.mkfifo(path)
    with raises(of.FormatError, "is not a regular file"):
        of.save_graph(graph, path)
    assert path.is_fifo()


def test_the_extra_is_needed_only_for_files(tmp_path):
    script = (
        "import sys; sys.modules['tensorboard'] = sys.modules['google.protobuf'] = None\n"
        "import opforge as of, opforge.cli\n"
        "of.save_graph(of.Graph(), 'model.pb')"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b'pip install ".[graphdef]"' in result.stderr
