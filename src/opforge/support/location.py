"""Where in the user's code something happened."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from types import FrameType
from typing import NamedTuple

MAIN = "__main__"
_OPERATORS = "opforge.data.operators"
"""What it calls, such as an op library's function for `/`, counts as a part of opforge."""


class Location(NamedTuple):
    file: str
    line: int
    """0 stands for a whole file, such as a stored graph."""

    def __str__(self) -> str:
        file = self.file
        with suppress(OSError):  # the working directory may have been deleted
            file = file.removeprefix(os.getcwd() + os.sep)
        return f"{file}:{self.line}" if self.line else file


class Origin(NamedTuple):
    """Where an op, kernel or gradient was registered."""

    location: Location
    module: str
    importer: str | None
    """The module whose top level was running, so that importing it registers the same again."""
    is_top_level: bool = False
    """Whether a module or a notebook cell did it directly, and not through a function."""

    def __str__(self) -> str:
        return str(self.location)

    @property
    def is_importable(self) -> bool:
        """Whether another process can repeat it by an import, unlike a script's or a thread's."""
        return self.importer != MAIN and self.importer in sys.modules

    def is_same_module(self, other: Origin) -> bool:
        # One file can run under two names, as a script does that is also imported.
        file = self.location.file
        return self.module == other.module or (file == other.location.file and os.path.isfile(file))


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside opforge, and its `stacklevel` as seen from the caller."""
    frame, level = sys._getframe(), 0
    while (outer := frame.f_back) and (
        frame.f_globals.get("__name__", "")[:8] == "opforge."
        or outer.f_globals.get("__name__") == _OPERATORS
    ):
        frame, level = outer, level + 1
    return frame, level


def user_location() -> Location:
    frame, _ = user_frame()
    return Location(frame.f_code.co_filename, frame.f_lineno)


def user_origin() -> Origin:
    frame = sys._getframe()
    # Stop at a module's top level even in opforge, which declares two ops itself.
    while frame.f_back and _module_of(frame).startswith("opforge.") and not _is_top_level(frame):
        frame = frame.f_back
    top: FrameType | None = frame
    while top and not _is_top_level(top):
        top = top.f_back
    location = Location(frame.f_code.co_filename, frame.f_lineno)
    return Origin(location, _module_of(frame), top and _module_of(top), frame is top)


def _is_top_level(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>"


def _module_of(frame: FrameType) -> str:
    name: str = frame.f_globals.get("__name__", frame.f_code.co_filename)
    return MAIN if name == "__mp_main__" else name
