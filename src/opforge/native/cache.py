"""Machine code on disk. A file that is missing, damaged or cannot be written costs only time."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from opforge.support import progress

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def fetch(name: str, make: Callable[[], bytes], what: str = "a kernel") -> bytes:
    """Processes that race make it once each, and none ever reads half a file."""
    if (code := read(name)) is None:
        with progress.task(f"Compiling {what}"):
            write(name, code := make())
    return code


def read(name: str) -> bytes | None:
    try:
        content = (_folder() / name).read_bytes()
    except (OSError, RuntimeError):  # the latter if there is no home folder
        return None
    checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(name, code) else None


def write(name: str, code: bytes) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        folder = _folder()
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"{name}.{os.urandom(8).hex()}"
        try:
            draft.write_bytes(_checksum(name, code) + code)
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _folder() -> Path:
    chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(chosen or Path.home() / ".cache", "opforge")
