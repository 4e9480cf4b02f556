"""How many threads are worth running."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_MAX_DEFAULT_THREADS = 16
"""A layer of a network has too little work to keep more busy."""
_MAX_THREADS = 256
"""Each has scratch memory, so a mistyped number must not be taken at its word."""


def thread_count(process: Path = Path("/proc/self")) -> int:
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if (text := os.environ.get(name, "")).isdecimal() and int(text):
            return min(int(text), _MAX_THREADS)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cpus or 1, _MAX_DEFAULT_THREADS, *map(_quota, _control_groups(process))))


def _quota(group: Path) -> float:
    """The CPUs' worth of time that a group may use, by the files of cgroup v2 or else of v1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(_read(group / name) for name in names).split())
            if quota > 0 and period > 0:  # no limit is written "max" or -1
                return quota / period
    return math.inf


def _control_groups(process: Path) -> Iterator[Path]:
    """The folders of the process's groups and of those above them, whose limits also bind it."""
    try:
        memberships, mounts = _read(process / "cgroup"), _read(process / "mountinfo")
    except OSError:
        return
    groups = {
        "cgroup" if controllers else "cgroup2": Path(path)
        for controllers, path in re.findall(r"^\d+:(.*?):(.*)$", memberships, re.MULTILINE)
        if not controllers or "cpu" in controllers.split(",")
    }
    mount = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$"
    for root, folder, kind, options in re.findall(mount, mounts, re.MULTILINE):
        if kind in groups and (kind == "cgroup2" or "cpu" in options.split(",")):
            # A container is shown only part of the tree, and may be told its path in the whole.
            group, top = groups[kind], _unescaped(root)
            inner = group.relative_to(top) if group.is_relative_to(top) else Path()
            yield from (_unescaped(folder) / path for path in (inner, *inner.parents))


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path))


def _read(file: Path) -> str:
    return os.fsdecode(file.read_bytes())
