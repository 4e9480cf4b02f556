"""Runs the compiler in another process, and holds both ends of the conversation with it.

numba cannot be interrupted or forked safely, obeys dozens of variables that are meant for the
program's own use of it, and its LLVM ends the process on some errors. None of that matters there.
The process serves loop after loop, since numba is slow to start, and ends when it is left idle.
"""

import atexit
import contextlib
import importlib
import os
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import IO, NamedTuple, cast

from opforge.native import numba_release, threads

_IDLE_SECONDS = 10
_REPLY = re.compile(rb"<(code|error) ([0-9a-f]*)>")
"""It is picked out of whatever else the process prints."""

# The fork makes it no child of the program, whose own `os.wait()` must not come upon it.
_PROGRAM = f"""
import os, signal, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[1:]
from {__name__} import serve
serve()
"""


class Request(NamedTuple):
    loop: str
    variant: tuple[Hashable, ...]
    symbol: str
    build: bytes


class _Ended(RuntimeError):
    """The process ended with no reply."""


class _Compiler:
    def __init__(self, cpu: str, features: str) -> None:
        variables = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        variables |= {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
        flags = ["-P", "-Wignore", *(["-B"] if sys.dont_write_bytecode else [])]
        command = [_python(), *flags, "-c", _PROGRAM, *_search_path()]
        with _spawning:
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=Path(__file__).parent,  # away from any .numba_config.yaml
                env=variables,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        if hasattr(os, "fork"):
            self._process.wait()

    def ask(self, request: Request) -> bytes:
        unsent, output = pickle.dumps(request), b""
        with contextlib.suppress(OSError):  # if it has ended, its output will say why
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]
        while not (reply := _REPLY.search(output)):
            if not (more := self._replies.read(1 << 16)):
                last_words = dict.fromkeys(output.decode(errors="replace").splitlines()[-3:])
                raise _Ended("the compiler's process ended. " + "\n".join(last_words))
            output += more
        content = bytes.fromhex(reply[2].decode())
        if reply[1] == b"error":
            raise RuntimeError(content.decode())
        return content

    def close(self) -> None:
        """The process ends when it sees that there will be no more requests."""
        self._requests.close()
        self._replies.close()


_idle: list[_Compiler] = []
_failure: str | None = None
_spawning = threading.RLock()
"""A fork waits out this millisecond, or its child would hold pipes open that `Popen` reads."""


def machine_code(request: Request, cpu: str, features: str) -> bytes:
    """After one failure it tries no more, since each try takes seconds."""
    global _failure
    if _failure is not None:
        raise RuntimeError(_failure)
    try:
        if _idle:
            with contextlib.suppress(_Ended):  # it may have tired of waiting
                return _ask(_idle.pop(), request)
        return _ask(_Compiler(cpu, features), request)
    except Exception as error:
        _failure = str(error)
        raise


def _ask(compiler: _Compiler, request: Request) -> bytes:
    try:
        code = compiler.ask(request)
    except BaseException:
        compiler.close()
        raise
    _idle.append(compiler)
    return code


def _python() -> str:
    """In a program that embeds Python, `sys.executable` may be that program."""
    if not getattr(sys, "frozen", False):
        installed = Path(sys.exec_prefix, "bin", "python{}.{}".format(*sys.version_info))
        for path in (Path(sys.executable or ""), installed):
            if path.name.lower().startswith("python") and path.is_file():
                return str(path)
    raise RuntimeError("this program has no Python interpreter to run the compiler in")


def _search_path() -> list[str]:
    folders = []
    for entry in sys.path:
        with contextlib.suppress(OSError, TypeError):  # the working folder may have been deleted
            folders.append(os.path.abspath(entry))
    return folders


def _let_go() -> None:
    while _idle:
        _idle.pop().close()


atexit.register(_let_go)
threads.at_fork(
    before=_spawning.acquire, after_in_parent=_spawning.release, after_in_child=_spawning.release
)
threads.at_fork(after_in_child=_let_go)


def serve() -> None:
    """The compiler's process runs this."""
    while True:
        (idle := threading.Timer(_IDLE_SECONDS, os._exit, [0])).start()
        try:
            request = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)
        idle.cancel()
        try:
            kind, content = "code", _compile(request)
        except Exception as error:
            kind, content = "error", f"{type(error).__name__}: {error}".encode(errors="replace")
        print(f"<{kind} {content.hex()}>", flush=True)


def _compile(request: Request) -> bytes:
    import numba

    if problem := numba_release.complaint(numba.__version__):
        raise ImportError(problem)
    from opforge_kernels.fast.native import build, compiler

    if request.build != build.DIGEST:
        raise ImportError("opforge or llvmlite has changed on disk. Start the program again")
    module, name = request.loop.split(".")
    loop = getattr(importlib.import_module(f"opforge_kernels.fast.loops.{module}"), name)
    return compiler.machine_code(
        loop(*request.variant) if request.variant else loop, request.symbol
    )
