"""Gives meaning to the syntax of an input or output spec."""

from __future__ import annotations

from opforge.data import dtypes
from opforge.defs import naming
from opforge.defs.arg_def import ArgDef
from opforge.defs.patterns import ANY_SIZE, BATCH, FUNCTIONS, Arithmetic, Dim, Pattern
from opforge.spec import scalars
from opforge.spec.syntax import Syntax
from opforge.support.messages import suggest


def read_arg(syntax: Syntax) -> ArgDef:
    name, *wrappers, arg_type, question_mark = syntax.children
    if fault := naming.arg_name_fault(name.text):
        raise name.fault(fault)
    for wrapper in wrappers:
        if wrapper.text != "Ref":
            is_list = wrapper.text == "list"
            hint = ". A list is written N * T" if is_list else suggest(wrapper.text, ["Ref"])
            raise wrapper.fault(f"only Ref takes a type in brackets{hint}")
    number, element, pattern = arg_type.children
    for word in filter(None, (number, element)):
        _check_length(word)
    return ArgDef(
        name=name.text,
        type=dtypes.BY_NAME.get(element.text, element.text),
        number_attr=number and number.text,
        is_ref=bool(wrappers),
        pattern=pattern and _read_pattern(pattern),
        is_optional=bool(question_mark),
    )


def _read_pattern(syntax: Syntax) -> Pattern:
    batches = [item for item in syntax.items if item.text == BATCH]
    if len(batches) > 1:
        raise batches[1].fault("a pattern may have '...' only once")
    return tuple(map(_read_dim, syntax.items))


def _read_dim(syntax: Syntax) -> Dim:
    if syntax.kind == "DIGITS":
        size = scalars.read_int(syntax)
        if size >= 2**63:
            raise syntax.fault("a size must fit an int64")
        return size
    if not syntax.children:
        if syntax.text == "None":
            raise syntax.fault("write '_' for a size that may be anything")
        _check_length(syntax)
        return syntax.text
    left, symbol, right = syntax.children if syntax.kind == "arithmetic" else _infix(syntax)
    for operand in (left, right):
        if operand.text == ANY_SIZE:
            raise operand.fault("'_' stands for a whole size, and cannot be calculated with")
    return Arithmetic(_read_dim(left), symbol.text, _read_dim(right))


def _infix(function: Syntax) -> tuple[Syntax, Syntax, Syntax]:
    name, *operands = function.children
    if name.text not in FUNCTIONS:
        raise name.fault(f"a size may use only the functions {' and '.join(FUNCTIONS)}")
    if len(operands) != 2:
        raise name.fault(f"{name.text} takes two sizes. Nest it for more")
    return operands[0], name, operands[1]


def _check_length(word: Syntax) -> None:
    if len(word.text) > naming.MAX_NAME_LENGTH:
        raise word.fault(f"a name may have at most {naming.MAX_NAME_LENGTH} characters")
