"""The system's C++ compiler, behind the cache."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opforge.errors import CompileError
from opforge.native import cache

INCLUDE, RUNTIME = (Path(__file__).parent / name for name in ("include", "runtime"))

_FLAGS = ("-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-fopenmp-simd", "-fno-math-errno")
# Given to the linker, these would have the whole process flush subnormal numbers to zero.
_NOT_FOR_LINKING = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
_MOST_LINES = 60


def absence() -> str:
    """Why there is no compiler, or nothing if there is one."""
    program = _command()[0]
    return "" if shutil.which(program) else f"no C++ compiler ({program!r} is not found; set CXX)"


def object_file(source: str, flags: Sequence[str] = (), folder: Path = RUNTIME) -> bytes:
    """Paths in the flags are relative to `folder`.

    The key is the preprocessed source, which has every included file, and as macros the
    compiler's version and the CPU's features.
    """
    flags = [*_FLAGS, *flags]
    includes = [f"-I{INCLUDE}", f"-I{RUNTIME}"]
    text = _run([*flags, *includes, "-E", "-dD", "-x", "c++", "-"], source.encode(), folder)

    def compile() -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "code.o")
            _run([*flags, "-c", "-x", "c++-cpp-output", "-", "-o", str(output)], text, folder)
            return output.read_bytes()

    return cache.fetch(_name("o", flags, text), compile, "C++")


def library(objects: Sequence[bytes], flags: Sequence[str] = ()) -> bytes:
    """A shared library."""
    flags = [flag for flag in flags if flag not in _NOT_FOR_LINKING]

    def link() -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, f"{position}.o") for position in range(len(objects))]
            for path, content in zip(paths, objects, strict=True):
                path.write_bytes(content)
            output = Path(scratch, "library.so")
            _run(["-shared", *map(str, paths), *flags, "-o", str(output)])
            return output.read_bytes()

    # A flag may name a static library, which no key of ours would follow.
    is_open_ended = any(flag.startswith("-l") or not flag.startswith("-") for flag in flags)
    return link() if is_open_ended else cache.fetch(_name("so", flags, *objects), link, "a library")


@contextmanager
def on_disk(library: bytes) -> Iterator[str]:
    """The path of a file that lasts long enough to be loaded. The cache's own might be replaced."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"opforge_{hashlib.sha256(library).hexdigest()[:16]}.so")
        path.write_bytes(library)
        yield str(path)


def load(library: bytes) -> ctypes.CDLL:
    """For good."""
    with on_disk(library) as path:
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            raise CompileError(f"the compiled code cannot be loaded: {error}") from None


def _command() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def _name(suffix: str, flags: Sequence[str], *contents: bytes) -> str:
    digest = hashlib.sha256(ascii((_command(), flags, list(map(len, contents)))).encode())
    for content in contents:
        digest.update(content)
    return f"{digest.hexdigest()[:32]}.{suffix}"


def _run(arguments: Sequence[str], given: bytes = b"", folder: Path | None = None) -> bytes:
    if problem := absence():
        raise CompileError(f"there is {problem}")
    program, *options = _command()
    command = [os.path.abspath(shutil.which(program) or program), *options, *arguments]
    done = subprocess.run(command, input=given, cwd=folder, capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        rest = ["..."] * (len(lines) > _MOST_LINES)
        raise CompileError("\n".join([f"{program} failed:", *lines[:_MOST_LINES], *rest]))
    return done.stdout
