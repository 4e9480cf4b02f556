import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import opforge as of
from commands import error, output, results

A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture(autouse=True)
def _files(in_folder):
    with of.Graph() as graph:
        a, b = (of.placeholder("float32", ["n"], name) for name in ("first", "second"))
        of.ops.sub(a, b, name="y")
    of.save_graph(graph, "model.pb")
    np.savez_compressed("both.npz", second=B, first=A)
    np.savez("one.npz", B)
    np.savez("lr=1.npz", first=A)
    np.save("b.npy", B)


@pytest.mark.parametrize(
    "feeds",
    [
        "--feed both.npz",
        "--feed first=both.npz --feed second=one.npz",
        "--feed lr=1.npz --feed second=b.npy",
        "--feed first=lr=1.npz --feed second=both.npz",
    ],
)
def test_an_archive_is_a_feed(feeds):
    assert results(f"run model.pb {feeds}") == {"y": [4, 5]}


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ("--feed y=both.npz", "no array 'y', nor just one. It holds 'second', 'first'"),
        ("--feed both.npz --feed second=b.npy", "'second' is given twice"),
        ("--feed absent.npz", "absent.npz"),
    ],
)
def test_a_feed_that_is_unclear(feeds, message):
    assert message in error(f"run model.pb {feeds}")


@pytest.mark.parametrize("feed", ["pixels=b.npy", "first:1=b.npy", "one.npz"])
def test_a_wrong_name_lists_the_inputs(feed):
    listed = "The file's inputs are: 'first' (float32[n]), 'second' (float32[n])"
    assert listed in error(f"run model.pb --feed {feed}")


def test_a_wrong_fetch_does_not():
    assert "inputs are" not in error("run model.pb --feed both.npz --fetch z")


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1.5, -3], "bfloat16"),
        ([1.5], "float16"),
        (2, "uint64"),
        ([[True]], "bool"),
        ([1j], "complex64"),
        (["é", ""], "string"),
        ([b"\xff"], "string"),
        ([], "string"),
    ],
)
def test_what_run_writes_can_be_fed(data, dtype):
    with of.Graph() as graph:
        _, second = of.ops.identity_n([of.constant(data, dtype)] * 2, name="a=b/c")
        of.ops.identity(second, name="y")
    of.save_graph(graph, "model.pb")
    output("run model.pb --fetch a=b/c:1 --out middle.npz")
    assert output("run model.pb --feed middle.npz --fetch y") == output("run model.pb --fetch y")


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def header(descr, size):
    buffer = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": (size,)}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


def archive(content, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as file:
        file.writestr("first.npy", content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive(npy(np.array([{}]))), "array 'first' is not a .npy file of plain data"),
        (archive(b"text"), "array 'first' is not a .npy file"),
        (archive(header("<f4", 2**50)), "array 'first' is not a .npy file"),
        (archive(npy(A), zipfile.ZIP_BZIP2), "in a way that NumPy does not use"),
        (archive(npy(A))[:-30], "is not an .npz file, or is damaged"),
        (archive(npy(A), zipfile.ZIP_STORED).replace(A.tobytes(), B.tobytes()), "is damaged"),
        (npy(A), "is not an .npz file"),
    ],
    ids=["pickle", "text", "header", "bzip2", "truncated", "checksum", "npy"],
)
def test_a_bad_archive(content, message):
    Path("bad.npz").write_bytes(content)
    found = error("run model.pb --feed bad.npz")
    assert ("bad.npz" in found, message in found) == (True, True), found


@pytest.mark.parametrize(
    "content",
    [lambda: npy(np.zeros(2**22, np.float32)), lambda: header("|S0", 2**24)],
    ids=["zeros", "empty strings"],
)
def test_a_small_archive_is_refused_before_it_expands(content):
    Path("small.npz").write_bytes(archive(content()))
    assert Path("small.npz").stat().st_size < 100_000
    tracemalloc.start()
    try:
        assert "past the limit of 100000" in error(
            "run model.pb --feed small.npz --max-bytes 100000"
        )
        assert tracemalloc.get_traced_memory()[1] < 2**21
    finally:
        tracemalloc.stop()


def test_the_limit_is_for_all_the_arrays_together():
    np.savez("large.npz", first=np.zeros(1000, np.float32), second=np.zeros(1000, np.float32))
    assert "past the limit" in error("run model.pb --feed large.npz --max-bytes 8000")
    output("run model.pb --feed large.npz --max-bytes 9000")
