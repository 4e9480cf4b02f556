"""Everything that opforge raises."""

from __future__ import annotations

import importlib
from typing import Any, Self

from opforge.support.location import Location, Origin


class OpForgeError(Exception):
    """The base of every opforge error. `op` and `node` name the culprit, or are None.

    The code that finds a fault often does not know those, so its callers fill them in.
    """

    op: str | None = None
    node: str | None = None
    made_at: Location | None = None

    def blame(self, op: str, node: str | None = None, made_at: Location | None = None) -> Self:
        self.op, self.node, self.made_at = op, node, made_at
        return self

    def blame_unless_blamed(self, op: str, node: str | None = None) -> None:
        """Another op keeps the blame, as one does that failed in a gradient rule."""
        if self.op in (None, op):
            self.blame(op, node)

    def __str__(self) -> str:
        message = Exception.__str__(self)
        if self.op is not None:
            node = "" if self.node is None else f" (node {self.node!r})"
            message = self._with_subject(self.op + node, message)
        if self.made_at is not None:
            message += f"\nThe node was made at {self.made_at}"
        return message

    @property
    def args(self) -> tuple[Any, ...]:
        """With the blame, since Keras makes a new error of `args[0]` as it leaves a layer."""
        return super().args if self.op is None else (str(self),)

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        vars(BaseException)["args"].__set__(self, args)
        self.op = self.node = self.made_at = None  # the new message is whole

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"  # it is all that torch.compile shows

    def _with_subject(self, subject: str, message: str) -> str:
        return f"{subject}: {message}"


class SpecError(OpForgeError, ValueError):
    """A declaration is malformed or contradicts itself."""


class RegistrationError(OpForgeError, ValueError):
    """An op, kernel, gradient or device cannot be registered."""


class ValidationError(OpForgeError, TypeError, ValueError):
    """Attrs, dtypes, shapes or feeds do not fit a declaration."""


class DispatchError(OpForgeError, LookupError):
    """No kernel fits a call, or several fit equally well."""

    def _with_subject(self, subject: str, message: str) -> str:
        return f"{subject} {message}"


class KernelError(OpForgeError, RuntimeError):
    """A kernel raised, or returned something other than what its op declares."""


class FormatError(OpForgeError, ValueError):
    """Stored data cannot be read or written."""


class OpLookupError(RegistrationError, LookupError, AttributeError):
    """A name matches no op, or several. It is an AttributeError for the sake of `of.ops`."""


class NodeLookupError(ValidationError, LookupError):
    """A name matches nothing in a graph."""


class BoundsError(ValidationError, IndexError):
    """An index lies outside a Tensor or a Shape."""


class DeviceMismatchError(ValidationError, DispatchError):
    """A call's inputs are on different devices."""


class NotCoveredError(ValidationError, AttributeError):
    """A namespace lacks this part of the standard. It is an AttributeError for `hasattr`."""


class CompileError(KernelError):
    """A kernel's code cannot be compiled or loaded."""


class MissingExtraError(OpForgeError, ImportError):
    """A feature needs a package that is not installed."""


class ReleaseError(OpForgeError, ImportError):
    """A feature cannot work with the installed release of a package."""


for _error in (
    OpForgeError,
    SpecError,
    RegistrationError,
    ValidationError,
    DispatchError,
    KernelError,
    FormatError,
):
    _error.__module__ = "opforge"  # tracebacks should show the name that users catch


class blaming:
    """Has the opforge errors that leave a `with` block name this op, and perhaps its node."""

    def __init__(self, op: str, node: str | None = None, made_at: Location | None = None) -> None:
        self._culprit = op, node, made_at

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OpForgeError):
            error.blame(*self._culprit)


def require(module: str, extra: str) -> Any:
    """Import a module, or say how to install the extra that has it."""
    try:
        return importlib.import_module(module)
    except ReleaseError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module.partition('.')[0]}, which cannot be imported ({error}). "
            f'Install the extra opforge[{extra}]: in a clone of opforge, pip install ".[{extra}]"'
        ) from error


def check_replaceable(what: str, old: Origin, new: Origin, replace: bool) -> None:
    """A module may register something again, as a notebook cell does. Others must say so."""
    if not (replace or old.is_same_module(new)):
        raise RegistrationError(
            f"{what} at {new} was already registered at {old}. Pass replace=True to replace it"
        )
