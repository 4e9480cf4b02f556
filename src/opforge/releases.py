"""Which releases of the frameworks work, and the errors for those that do not."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from opforge.errors import ReleaseError


class Span(NamedTuple):
    oldest: str
    newest_tested: str


SUPPORTED = {
    "torch": Span("2.9", "2.14"),
    "jax": Span("0.6", "0.10"),
    "tensorflow": Span("2.20", "2.22"),
    "keras": Span("3.10", "3.16"),
    "onnx": Span("1.17", "1.24"),
}


def installed(package: str) -> str:
    return str(importlib.import_module(package).__version__)


def is_at_least(package: str, release: str) -> bool:
    """A nightly build or a release candidate counts as the release that it leads to."""
    return _numbers(installed(package)) >= _numbers(release)


def require_supported(package: str) -> None:
    require_release(package, SUPPORTED[package].oldest, "opforge")


def require_release(package: str, release: str, feature: str) -> None:
    if not is_at_least(package, release):
        raise ReleaseError(
            f"{feature} needs {package} {release} or later, but {installed(package)} is installed"
        )


@contextmanager
def private_hooks(package: str) -> Iterator[None]:
    """Around the code that looks up names which any release may drop."""
    require_supported(package)
    try:
        yield
    except (AttributeError, ImportError) as error:
        oldest, newest = SUPPORTED[package]
        raise ReleaseError(
            f"{package} {installed(package)} lacks a hook that opforge needs ({error}). "
            f"Upgrade opforge, or install a {package} that it is tested on: {oldest} to {newest}"
        ) from error


@functools.cache
def _numbers(version: str) -> tuple[int, ...]:
    from packaging.version import Version  # here, since `import opforge` has no use for it

    return Version(version).release
