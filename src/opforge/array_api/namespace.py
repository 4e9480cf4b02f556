"""The `xp` that a kernel gets: every family of functions, the constants and the dtypes."""

from __future__ import annotations

import math
from typing import Any

from opforge.array_api.backend import Backend
from opforge.array_api.data_types import STANDARD_NAMES, DataTypes
from opforge.array_api.products import Products
from opforge.data.dtypes import BY_NAME


class Namespace(Products, DataTypes):
    """A subclass adds the functions that only its back end has. All others are refused by name."""

    __array_api_version__ = "2025.12"
    e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.__name__ = type(self).__module__  # libraries take a namespace for a module
        for name in (*STANDARD_NAMES, "float16", "bfloat16"):
            setattr(self, name, self.dtype(BY_NAME[name]))

    def __getattr__(self, name: str) -> Any:
        if name == "backend":  # as in a copy that is being made
            raise AttributeError(name)
        raise self.backend.refusal(f"xp.{name}")

    def __repr__(self) -> str:
        return f"<the array API over {self.backend.title}>"
