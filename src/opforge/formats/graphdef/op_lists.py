"""Reads the declarations in one of TensorFlow's OpList files."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from opforge.defs.op_def import OpDef
from opforge.errors import FormatError
from opforge.formats.graphdef import protos, values
from opforge.formats.graphdef.protos import Message
from opforge.formats.request import Budget
from opforge.support.messages import brief


def read_op_defs(path: Path, budget: Budget) -> list[OpDef]:
    messages = protos.read(path, protos.OpList()).op
    if not messages:
        raise FormatError("the file holds no ops, so it is not an OpList")
    for name, count in Counter(message.name for message in messages).items():
        if count > 1:
            raise FormatError(f"duplicate name: two ops are called {brief(name)}")
    return [_read_op_def(message, budget) for message in messages]


def _read_op_def(message: Message, budget: Budget) -> OpDef:
    given = [value for attr in message.attr for value in (attr.default_value, attr.allowed_values)]
    try:
        protos.check_dtypes(message)
        size = sum(map(values.value_bytes, given))
    except FormatError as error:
        raise FormatError(f"op {brief(message.name)}: {error}") from None
    except ValueError as error:
        raise FormatError(f"{brief(message.name)} is not a valid OpDef: {error}") from None
    budget.spend(size, f"the defaults of op {brief(message.name)}")
    data = protos.json_format.MessageToDict(message, preserving_proto_field_name=True)
    return OpDef.from_dict(data)
