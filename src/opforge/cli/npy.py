"""The NumPy files that `opforge run` takes feeds from and writes results to. Neither may pickle."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.defs.values import to_bytes
from opforge.errors import FormatError
from opforge.formats.atomic import replacing
from opforge.formats.files import naming
from opforge.formats.request import Budget
from opforge.support.messages import brief

_NOT_PLAIN = ValueError, TypeError, MemoryError, OverflowError, SyntaxError, TokenError
_NOT_A_ZIP = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError
_BYTES_PER_STRING = 64
"""Each becomes a Python object, even an empty one that takes no room in the file."""


def read_array(path: Path) -> Array:
    with path.open("rb") as file:
        return _read(file, str(path))


class Archive:
    """An .npz file. An array is paid for before it is unpacked."""

    def __init__(self, file: zipfile.ZipFile, budget: Budget) -> None:
        self._file, self._budget = file, budget
        self._members = {x.filename.removesuffix(".npy"): x for x in file.infolist()}
        self.names = list(self._members)
        if len(self.names) < len(file.infolist()):
            raise FormatError("two of its arrays have the same name")

    def read(self, name: str) -> Array:
        member, subject = self._members[name], f"array {brief(name)}"
        # With another method, zipfile unpacks all that it has read, whatever size is stated.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{subject} is compressed in a way that NumPy does not use")
        self._budget.spend(member.file_size, subject)
        with self._file.open(member) as file:
            array = _read(file, subject)
        self._budget.spend(array.size * _BYTES_PER_STRING * (array.dtype.kind in "SU"), subject)
        return array


@contextmanager
def opening_archive(path: Path, budget: Budget) -> Iterator[Archive]:
    with naming(path):
        try:
            with zipfile.ZipFile(path) as file:
                yield Archive(file, budget)
        except _NOT_A_ZIP as error:
            raise FormatError(f"it is not an .npz file, or is damaged: {error}") from None


def _read(file: IO[bytes], subject: str) -> Array:
    try:
        return npy.read_array(file, allow_pickle=False)
    except _NOT_PLAIN as error:
        raise FormatError(f"{subject} is not a .npy file of plain data: {error}") from None


def restored(array: Array, dtype: DType | None) -> Array:
    """Data for a value of `dtype`. Only one that .npy cannot name is converted to.

    The file then has the type that `write_arrays` widens to, or the raw items that np.save writes.
    """
    stand_in = dtype and _stand_in(dtype)
    if dtype is None or stand_in is None:
        return array
    if array.dtype == np.dtype((np.void, dtype.numpy.itemsize)):
        return array.view(dtype.numpy)
    return arrays.convert_values(array, dtype.kind, dtype) if array.dtype == stand_in else array


def write_arrays(path: Path, named: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, and so would trip over a value called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in named.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, _storable(name, array), allow_pickle=False)


def _storable(name: str, array: Array) -> Array:
    """The same values, in a dtype that a .npy file can name."""
    dtype = arrays.dtype_of(array)
    if dtype.kind == "string":
        is_text = all(isinstance(item, str) for item in array.flat)
        if any(to_bytes(item).endswith(b"\0") for item in array.flat):
            raise FormatError(f"{brief(name)} has a string that ends in NUL, which .npz would drop")
        items = [item if is_text else to_bytes(item) for item in array.flat]
        return np.array(items, str if is_text else bytes).reshape(array.shape)
    return array.astype(_stand_in(dtype) or array.dtype, copy=False)


def _stand_in(dtype: DType) -> type[np.generic] | None:
    if dtype.kind in ("float", "int") and not hasattr(np, dtype.name):
        return np.float32 if dtype.kind == "float" else np.int8
    return None
