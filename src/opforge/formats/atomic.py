"""Writes a file whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from opforge.errors import FormatError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, and its permissions, if the block succeeds."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():  # a device or a pipe would be replaced too
        raise FormatError(f"{str(path)!r} is not a regular file")
    # Not from tempfile, whose files only their owner may read.
    scratch = target.with_name(f".opforge-{os.urandom(8).hex()}.tmp")
    try:
        with scratch.open("xb") as file:
            with suppress(FileNotFoundError):
                scratch.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.filename == str(scratch):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()
