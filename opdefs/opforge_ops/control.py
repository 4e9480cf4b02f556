"""Calls, branches and loops. Each comes twice: for functions with state, and for those without."""

import functools
from collections.abc import Sequence
from typing import Any

import opforge as of
from opforge_ops.library import declare

_Shapes = list[of.Shape]
_DTypes = Sequence[of.DType]

_PAIR = ("float32", [2]), ("float32", [2])
_FIRST, _SECOND = of.trace(lambda x, y: x, *_PAIR), of.trace(lambda x, y: y, *_PAIR)
_OPERANDS = [[1.0, 2.0], [3.0, 4.0]]


def results(function: Any, args: Sequence[Any]) -> list[Any]:
    """What a function, or its `inline`, returns, as a list however many there are."""
    result = function(*args)
    return list(result) if isinstance(result, tuple) else [result]


def _result_shapes(
    function: Any, shapes: _Shapes, given: _DTypes, wanted: _DTypes, infer: bool = False
) -> _Shapes:
    if not isinstance(function, of.Function):
        raise ValueError(f"{function.name!r} is only a name. Give a function from of.trace")
    found = tuple(value.dtype for value in function.outputs)
    if found != tuple(wanted):
        raise ValueError(f"{function} returns {list(found)}, but must return {list(wanted)}")
    return function.output_shapes(given, shapes, infer=infer)


def _as_stated(found: _Shapes, stated: Sequence[of.Shape]) -> _Shapes:
    """TensorFlow may know more of the shapes, and then says so in `output_shapes`."""
    if stated and len(stated) != len(found):
        raise ValueError(f"attr output_shapes has {len(stated)} shapes, but needs {len(found)}")
    return [a.merge(b) for a, b in zip(found, stated, strict=True)] if stated else found


def _call_shapes(args: _Shapes, *, f: Any, Tin: _DTypes, Tout: _DTypes) -> _Shapes:
    return _result_shapes(f, args, Tin, Tout, infer=True)


def _declare_call(name: str) -> of.Op:
    return (
        declare(name)
        .attr("Tin: list(type) >= 0")
        .attr("Tout: list(type) >= 0")
        .attr("f: func")
        .attr("config: string = ''")
        .attr("config_proto: string = ''")
        .attr("executor_type: string = ''")
        .input("args: Tin")
        .output("output: Tout")
        .shape_fn(_call_shapes)
        .saves("args")
        .sample(_OPERANDS, Tout=["float32"], f=_SECOND)
        .doc(f"""Calls `f`. A [traced function](functions.md) adds this node when a graph calls it.

        The string attrs are for TensorFlow, and mean nothing here.

        >>> square = of.trace(lambda x: x * x, ("int32", []))
        >>> of.get_op("{name}")([3], Tout=["int32"], f=square)
        [Tensor(9, dtype=int32)]
        """)
    )


PartitionedCall = _declare_call("PartitionedCall")
StatefulPartitionedCall = _declare_call("StatefulPartitionedCall").stateful()


def _branch_shapes(
    index: of.Shape,
    args: _Shapes,
    *,
    branches: Sequence[Any],
    Tin: _DTypes,
    Tout: _DTypes,
    output_shapes: _Shapes,
) -> _Shapes:
    found = [_result_shapes(branch, args, Tin, Tout) for branch in branches]
    return _as_stated(list(map(any_of, zip(*found, strict=True))), output_shapes)


def any_of(shapes: Sequence[Any]) -> of.Shape:
    return functools.reduce(of.Shape.either, map(of.Shape, shapes))


def _if_shapes(
    cond: of.Shape, args: _Shapes, *, then_branch: Any, else_branch: Any, **attrs: Any
) -> _Shapes:
    del attrs["Tcond"]
    return _branch_shapes(cond, args, branches=[then_branch, else_branch], **attrs)


def _declare_if(name: str) -> of.Op:
    return (
        declare(name)
        .attr("Tcond: type")
        .attr("Tin: list(type) >= 0")
        .attr("Tout: list(type) >= 0")
        .attr("then_branch: func")
        .attr("else_branch: func")
        .attr("output_shapes: list(shape) = []")
        .input("cond: Tcond")
        .input("input: Tin")
        .output("output: Tout")
        .shape_fn(_if_shapes)
        .not_differentiable("cond")
        .saves("cond", "input")
        .sample(True, _OPERANDS, Tout=["float32"], then_branch=_FIRST, else_branch=_SECOND)
        .doc(f"""Calls one of two functions on `input`. `of.cond` is the usual way to make one.

        A scalar `cond` holds unless it is false, zero or an empty string. Any other holds if it
        has elements.

        >>> up, down = (of.trace(f, ("int32", [])) for f in (lambda x: x + 1, lambda x: x - 1))
        >>> of.get_op("{name}")(False, [5], Tout=["int32"], then_branch=up, else_branch=down)
        [Tensor(4, dtype=int32)]
        """)
    )


StatelessIf = _declare_if("StatelessIf")
If = _declare_if("If").stateful()


def _declare_case(name: str) -> of.Op:
    return (
        declare(name)
        .attr("Tin: list(type) >= 0")
        .attr("Tout: list(type) >= 0")
        .attr("branches: list(func) >= 1")
        .attr("output_shapes: list(shape) = []")
        .input("branch_index: int32[]")
        .input("input: Tin")
        .output("output: Tout")
        .shape_fn(_branch_shapes)
        .saves("branch_index", "input")
        .sample(1, _OPERANDS, Tout=["float32"], branches=[_FIRST, _SECOND])
        .doc(f"""Calls one of the `branches` on `input`. An index out of range picks the last.

        >>> up, down = (of.trace(f, ("int32", [])) for f in (lambda x: x + 1, lambda x: x - 1))
        >>> of.get_op("{name}")(0, [5], Tout=["int32"], branches=[up, down])
        [Tensor(6, dtype=int32)]
        """)
    )


StatelessCase = _declare_case("StatelessCase")
Case = _declare_case("Case").stateful()


def _loop_shapes(
    values: _Shapes, *, cond: Any, body: Any, T: _DTypes, output_shapes: _Shapes
) -> _Shapes:
    _result_shapes(body, values, T, T)
    if not isinstance(cond, of.Function) or len(cond.outputs) != 1:
        raise ValueError("attr cond must be a function from of.trace that returns one value")
    # A shape holds at the end if it holds at the start, and no step loses it.
    while True:
        after = body.output_shapes(T, values)
        body.output_shapes(T, after)
        cond.output_shapes(T, values)
        loosened = list(map(of.Shape.either, values, after))
        if list(map(_known, loosened)) == list(map(_known, values)):
            return _as_stated(values, output_shapes)
        values = loosened


def _known(shape: of.Shape) -> int:
    return -1 if shape.rank is None else sum(size is not None for size in shape.named_dims or ())


def _declare_while(name: str) -> of.Op:
    flag = "bool", ()
    return (
        declare(name)
        .attr("T: list(type) >= 0")
        .attr("cond: func")
        .attr("body: func")
        .attr("output_shapes: list(shape) = []")
        .attr("parallel_iterations: int = 10")
        .input("input: T")
        .output("output: T")
        .shape_fn(_loop_shapes)
        .saves()
        .sample([True], cond=of.trace(lambda go: go, flag), body=of.trace(lambda go: False, flag))
        .doc(f"""Calls `body` on its own results while `cond` holds. `of.while_loop` makes one.

        The steps run one after the other, whatever `parallel_iterations` says.

        >>> small, twice = (of.trace(f, ("int32", [])) for f in (lambda x: x < 9, lambda x: x * 2))
        >>> of.get_op("{name}")([1], cond=small, body=twice)
        [Tensor(16, dtype=int32)]
        """)
    )


StatelessWhile = _declare_while("StatelessWhile")
While = _declare_while("While").stateful()

STATEFUL = StatefulPartitionedCall, If, Case, While


def call(f: of.Function, args: Sequence[Any]) -> Any:
    op = StatefulPartitionedCall if f.is_stateful else PartitionedCall
    return op(args, f=f, **_signature(f))


def branch(pred: Any, args: Sequence[Any], if_true: of.Function, if_false: of.Function) -> Any:
    op = If if if_true.is_stateful or if_false.is_stateful else StatelessIf
    return op(pred, args, then_branch=if_true, else_branch=if_false, **_signature(if_true))


def switch(index: Any, args: Sequence[Any], *branches: of.Function) -> Any:
    op = Case if any(branch.is_stateful for branch in branches) else StatelessCase
    return op(index, args, branches=branches, **_signature(branches[0]))


def loop(values: Sequence[Any], cond: of.Function, body: of.Function) -> Any:
    op = While if cond.is_stateful or body.is_stateful else StatelessWhile
    # Without these, TensorFlow would take every shape to stay as it starts.
    shapes = [value.shape.dims for value in body.inputs]
    return op(values, cond=cond, body=body, T=_signature(body)["Tin"], output_shapes=shapes)


def _signature(f: of.Function) -> dict[str, _DTypes]:
    return {"Tin": [x.dtype for x in f.inputs], "Tout": [y.dtype for y in f.outputs]}


@PartitionedCall.decomposition
@StatefulPartitionedCall.decomposition
def inlined(args: list[Any], *, f: of.Function) -> list[Any]:
    return results(f.inline, args)
