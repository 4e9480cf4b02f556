"""The nodes that calculate with sizes become formulas, which a Reshape then takes in.

Exporters spend more nodes on that than on the data.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

import opforge as of
from opforge.optimiser import producer, rewrite
from opforge_ops import fused_arrays, size_formulas
from opforge_ops.library import ops, registry
from opforge_ops.rewrites.operands import call_on

_rewrite = functools.partial(rewrite, stage="reshapes")

_MAX_ITEMS = 16
_MAX_WORDS = 64
_NEAR = 4
"""Nodes back from a Reshape. Measuring a value that is further away would keep it in memory."""

_CALCULATING = [registry.get(name) for name in size_formulas.OPERATORS if name in registry]
_DIVIDING = ops.floor_div, ops.floor_mod
_WRAPPING = ops.neg, ops.add_v2, ops.sub, ops.mul
_PICKING = ops.strided_slice, ops.slice, ops.gather_v2, ops.reshape, ops.squeeze, ops.expand_dims

Formula: TypeAlias = tuple[str | tuple[of.Value, int], ...]
"""Its words. That for a size has the output of a Shape node in the place of a row's number."""


def formulas(value: of.Value) -> list[Formula] | None:
    """One for each element, if the value is a few ints or bools that follow from shapes."""
    count = value.shape.size
    if value.dtype.name not in ("int32", "int64", "bool") or not count or count > _MAX_ITEMS:
        return None
    if value.constant is not None:
        return [(str(int(number)),) for number in value.constant.flat]
    if producer(value, ops.shape, shared=True):
        return [((value, axis),) for axis in range(count)]
    source = producer(value, fused_arrays.Sizes, shared=True)
    return [_parsed(text, source.inputs) for text in source.attrs["sizes"]] if source else None


def is_size_of(value: of.Value, x: of.Value, axes: Sequence[int]) -> bool:
    """Whether a value is sure to hold the sizes of these axes of `x`, and to measure no other."""
    found = formulas(value)
    shapes = _shapes_behind([value]) if found else []
    if found is None or any(shape.node.inputs[0] is not x for shape in shapes):
        return False
    return all(
        formula in [(str(x.shape[axis]),), *(((shape, axis),) for shape in shapes)]
        for formula, axis in zip(found, axes, strict=True)
    )


def _parsed(text: str, rows: Sequence[of.Value]) -> Formula:
    places = ((word, size_formulas.place(word)) for word in text.split())
    return tuple((rows[place[0]], place[1]) if place else word for word, place in places)


def _written(formula: Iterable[Any], rows: dict[of.Value, int]) -> str:
    return " ".join(w if isinstance(w, str) else f"{rows[w[0]]}:{w[1]}" for w in formula)


def _shapes_behind(values: Iterable[of.Value]) -> list[of.Value]:
    """Even those that no formula reads, since what they measure must still be checked."""
    computed = (value for value in values if value.constant is None)
    groups = (x.node.inputs if x.node.op is fused_arrays.Sizes else [x] for x in computed)
    return list(dict.fromkeys(shape for group in groups for shape in group))


def _sizes(node: of.Node, results: Sequence[Formula]) -> Any:
    shapes, (y,) = _shapes_behind(node.inputs), node.outputs
    if not shapes or len(results) > _MAX_ITEMS or max(map(len, results)) > _MAX_WORDS:
        return None
    rows = {shape: row for row, shape in enumerate(shapes)}
    sizes = [_written(formula, rows) for formula in results]
    return fused_arrays.Sizes(shapes, sizes=sizes, shape=y.shape, T=y.dtype)


def _operands(values: Sequence[of.Value]) -> list[Any] | None:
    """For each value, an array of its formulas."""
    arrays = []
    for value in values:
        if (found := formulas(value)) is None:
            return None
        arrays.append(np.fromiter(found, object).reshape([size or 0 for size in value.shape]))
    return arrays


@_rewrite(*_CALCULATING, ops.add, ops.cast, needs=[ops.shape])
def calculate(node: of.Node) -> Any:
    (y,), operands, last = node.outputs, _operands(node.inputs), node.inputs[-1].constant
    op = ops.add_v2 if node.op is ops.add else node.op
    if operands is None or (op in _DIVIDING and (last is None or (last <= 0).any())):
        return None
    if op is ops.cast and y.dtype.name not in ("int32", "int64"):
        return None
    if not node.attrs.get("incompatible_shape_error", True):
        return None
    words = [op.name] * (op is not ops.cast) + [y.dtype.name] * (op in (*_WRAPPING, ops.cast))
    columns = zip(*(array.flat for array in np.broadcast_arrays(*operands)), strict=True)
    return _sizes(node, [(*sum(column, ()), *words) for column in columns])


@_rewrite(*_PICKING, ops.pack, ops.concat_v2, needs=[ops.shape])
def rearrange(node: of.Node) -> Any:
    """The op shows where each formula goes, when it is run on their numbers."""
    count = node.attrs.get("N", 1)
    operands, settings = _operands(node.inputs[:count]), [x.constant for x in node.inputs[count:]]
    if operands is None or any(x is None for x in settings) or not node.outputs[0].shape.size:
        return None
    listed: list[Formula] = []
    numbers = []
    for array in operands:
        numbers.append(len(listed) + np.arange(array.size).reshape(array.shape))
        listed += list(array.flat)
    try:
        (picked,) = call_on(node, [*numbers, *settings])
    except of.KernelError:  # an index is out of range, which the run will report
        return None
    return _sizes(node, [listed[number] for number in np.ravel(picked)])


@_rewrite(ops.reshape, ops.broadcast_to, needs=[ops.shape])
def resize_by_formulas(node: of.Node) -> Any:
    """`reshape(x, [shape(x)[0], shape(y)[1], 12, 32])`, as exporters write it for any batch."""
    x, shape = node.inputs
    if not producer(shape, fused_arrays.Sizes, shared=True) or shape.shape.rank != 1:
        return None
    if node.op is ops.broadcast_to and x.shape.rank is None:
        return None
    op, found = (
        fused_arrays.Regroup if node.op is ops.reshape else fused_arrays.Stretch,
        _measuring([shape], [x]),
    )
    return found and op(x, found[0][1:], sizes=found[1])


@_rewrite(ops.strided_slice, needs=[ops.shape])
def cut_by_formulas(node: of.Node) -> Any:
    """`mask[:, :length]`."""
    x, *bounds, steps = node.inputs
    is_plain = not any(
        node.attrs[f"{kind}_mask"] for kind in ("ellipsis", "new_axis", "shrink_axis")
    )
    if not (is_plain and x.shape.rank and set(formulas(steps) or ()) == {("1",)}):
        return None
    is_computed = any(bound.constant is None for bound in bounds)
    found = _measuring(bounds, [x]) if is_computed and all(map(formulas, bounds)) else None
    if found is None:
        return None
    inputs, written = found
    count, sizes = len(written) // 2, []
    for axis in range(count):
        sizes.append("0" if node.attrs["begin_mask"] >> axis & 1 else written[axis])
        sizes.append(f"0:{axis}" if node.attrs["end_mask"] >> axis & 1 else written[count + axis])
    return fused_arrays.Cut(x, inputs[1:], sizes=sizes)


@_rewrite(ops.range, needs=[ops.shape])
def count_by_formulas(node: of.Node) -> Any:
    *bounds, step = node.inputs
    is_simple = formulas(step) == [("1",)] and all(x.shape.rank == 0 for x in node.inputs)
    found = _measuring(bounds, []) if is_simple and all(map(formulas, bounds)) else None
    return found and fused_arrays.Count(found[0], sizes=found[1], T=step.dtype)


def _measuring(
    values: Sequence[of.Value], data: Sequence[of.Value]
) -> tuple[list[of.Value], list[str]] | None:
    """The inputs of an op that works `values` out from shapes, with `data` first; and its sizes."""
    measured = {shape: shape.node.inputs[0] for shape in _shapes_behind(values)}
    near = set(data)
    for _ in range(_NEAR):
        near |= {source for x in near for source in x.node.inputs}
    if not all(x in near or _is_fed(x) for x in measured.values()):
        return None
    wanted = [
        [word if isinstance(word, str) else (measured[word[0]], word[1]) for word in formula]
        for value in values
        for formula in formulas(value) or ()
    ]
    wanted = _with_fewest_feeds(wanted)
    read = [word[0] for formula in wanted for word in formula if not isinstance(word, str)]
    inputs = list(dict.fromkeys([*data, *read, *(x for x in measured.values() if not _is_fed(x))]))
    rows = {x: row for row, x in enumerate(inputs)}
    return inputs, [_written(formula, rows) for formula in wanted]


def _is_fed(value: of.Value) -> bool:
    return value.node.op.name == "Placeholder"


def _with_fewest_feeds(wanted: list[Any]) -> list[Any]:
    """A run checks that fed sizes of one name are equal, so any feed that has the name will do."""

    def name(word: Any) -> Any:
        is_fed = not isinstance(word, str) and _is_fed(word[0])
        return word[0].shape.named_dims[word[1]] if is_fed else None

    words = [word for formula in wanted for word in formula if isinstance(name(word), str)]
    names = set(map(name, words))
    sources: dict[str, Any] = {}
    for x, _ in sorted(words, key=lambda word: len(names & set(word[0].shape.named_dims))):
        sources |= {
            size: (x, axis) for axis, size in enumerate(x.shape.named_dims) if size in names
        }
    return [[sources.get(name(word), word) for word in formula] for formula in wanted]


@_rewrite(ops.expand_dims)
def add_axes_at_once(node: of.Node) -> Any:
    x, axis = node.inputs[0], node.inputs[1].constant
    source = producer(x, ops.expand_dims, fused_arrays.Regroup)
    if source is None or axis is None or x.shape.rank is None:
        return None
    inner, *others = source.inputs
    if source.op is fused_arrays.Regroup:
        sizes = list(source.attrs["sizes"])
    elif (first := others.pop().constant) is not None:
        sizes = _with_new_axis([f"0:{i}" for i in range(x.shape.rank - 1)], first.item())
    else:
        return None
    return fused_arrays.Regroup(inner, others, sizes=_with_new_axis(sizes, axis.item()))


def _with_new_axis(sizes: list[str], axis: int) -> list[str]:
    axis %= len(sizes) + 1
    return [*sizes[:axis], "1", *sizes[axis:]]
