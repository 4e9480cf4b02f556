"""The NumPy files that `opforge run` takes feeds from and writes results to. Neither may pickle."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from opforge.data import arrays
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.defs.values import to_bytes
from opforge.errors import FormatError
from opforge.formats.atomic import replacing
from opforge.support.messages import brief


def read_array(path: Path) -> Array:
    with path.open("rb") as file:
        try:
            return npy.read_array(file, allow_pickle=False)
        except (
            ValueError,
            TypeError,
            MemoryError,
            OverflowError,
            SyntaxError,
            TokenError,
        ) as error:
            raise FormatError(f"{path} is not a .npy file of plain data: {error}") from None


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
