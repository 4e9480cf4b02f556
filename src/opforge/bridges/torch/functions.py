"""A traced function passes through PyTorch's dispatcher as a name that this process knows."""

from __future__ import annotations

import json
import uuid
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from opforge.defs.dicts import value_from_dict, value_to_dict
from opforge.defs.values import Func
from opforge.errors import ValidationError
from opforge.support import trees

_PREFIX = "traced function "
_names: WeakKeyDictionary[Func, str] = WeakKeyDictionary()
_functions: WeakValueDictionary[str, Func] = WeakValueDictionary()


def encode(value: Any) -> str:
    return json.dumps(value_to_dict(trees.map_leaves(_by_name, value)))


def decode(text: str) -> Any:
    return trees.map_leaves(_found, value_from_dict(json.loads(text)))


def _by_name(function: Func) -> Func:
    if not function.is_traced:
        return function
    name = _names.setdefault(function, f"{_PREFIX}{function.name} ({uuid.uuid4()})")
    _functions[name] = function
    return Func(name)


def _found(function: Func) -> Func:
    if not function.name.startswith(_PREFIX):
        return function
    if (found := _functions.get(function.name)) is None:
        raise ValidationError(
            f"the {function.name} is gone. A PyTorch program does not hold one, so keep it alive, "
            "and run the program in the process that traced it"
        )
    return found
