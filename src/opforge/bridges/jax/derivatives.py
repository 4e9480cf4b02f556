"""The rules by which JAX differentiates and transposes that primitive."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from opforge.bridges.jax import private
from opforge.bridges.jax.explicit_axes import automatically, sharding_of
from opforge.bridges.jax.kernel import Kernel
from opforge.bridges.jax.loops import jvp_of_varying
from opforge.bridges.jax.manual_axes import vary_like, zeros_of
from opforge.bridges.jax.primitive import call_p, infer
from opforge.core import forward_mode, linear, unsaved
from opforge.core.handlers import constant_value


def _differentiate(inputs: Sequence[Any], tangents: Sequence[Any], *, kernel: Kernel) -> Any:
    outputs, call = call_p.bind(*inputs, kernel=kernel), kernel.call
    binding, derivative = call.binding, call.op.derivative
    flows = zip(tangents, binding.differentiable_inputs, strict=True)
    needs = tuple(flow and type(tangent) is not private.Zero for tangent, flow in flows)
    varies = [any(needs) and flow for flow in binding.differentiable_outputs]
    results: Any = iter(())
    if any(varies):
        derivative.require(binding, None)
        rows, whole = (
            unsaved.kept(binding, _arrays(inputs), outputs),
            forward_mode.inputs_read(call.op, binding, needs),
        )
        point = [inputs[i] if i in whole else x for i, x in enumerate(itertools.chain(*rows))]
        values = vary_like(
            outputs[0], [*unsaved.as_outlines(point), *itertools.compress(tangents, needs)]
        )
        results = iter(tangent_p.bind(*values, kernel=kernel, needs=needs, whole=whole))
    return outputs, [
        next(results) if is_varying else private.Zero(jax.typeof(y).to_tangent_aval())
        for y, is_varying in zip(outputs, varies, strict=True)
    ]


def _transpose(seeds: Sequence[Any], *inputs: Any, kernel: Kernel) -> list[Any]:
    needs = list(map(private.is_undefined_primal, inputs))
    at = _arrays(zeros_of(x.aval) if need else x for x, need in zip(inputs, needs, strict=True))

    def transposed(at: Any, seeds: Any) -> list[Any]:
        zeros = [zeros_of(y) for y in infer(*map(jax.typeof, at), kernel=kernel)[0]]
        return _gradients(linear.transposed(kernel.call, at, zeros, seeds, needs), zeros[0])

    return automatically(transposed, [at, _seeds(seeds)], lambda _: map(_gradient_sharding, inputs))


private.primitive_jvps[call_p] = _differentiate
private.primitive_transposes[call_p] = _transpose

# From a call's inputs, its outputs and the tangents that it `needs`, to those of its differentiable
# outputs. A value that is not saved comes as its outline, unless it is among the `whole` inputs.
# Reverse mode only ever transposes it, which gives the op's own gradient. Inside shard_map, all
# that goes in or out varies along the same axes.
tangent_p = private.new_primitive("opforge_tangent")


def _point(values: Sequence[Any], kernel: Kernel, whole: Sequence[int]) -> tuple[Any, Any, Any]:
    binding = kernel.call.binding
    count, end = binding.inputs.count, binding.inputs.count + binding.outputs.count
    given = _arrays(values[:count])
    inputs, outputs = unsaved.from_outlines(binding, given, _arrays(values[count:end]))
    return [given[i] if i in whole else x for i, x in enumerate(inputs)], outputs, values[end:]


def _result(value: Any, model: Any) -> Any:
    """What a rule made from constants alone is an ndarray or a Tensor, and does not vary."""
    array = value if isinstance(value, jax.Array) else jax.numpy.asarray(constant_value(value))
    return vary_like(model, [array])[0]


def _arrays(values: Iterable[Any]) -> list[Any]:
    return list(map(jax.numpy.asarray, values))  # a constant comes as a Python or NumPy value


def _seeds(seeds: Iterable[Any]) -> list[Any]:
    """JAX's gradient of a complex value is the conjugate of ours."""
    return [None if type(x) is private.Zero else _conjugate(jax.numpy.asarray(x)) for x in seeds]


def _gradients(found: Iterable[Any], model: Any) -> list[Any]:
    return [None if x is None else _conjugate(_result(x, model)) for x in found]


def _gradient_sharding(value: Any) -> Any:
    return (value.aval if private.is_undefined_primal(value) else jax.typeof(value)).sharding


def _conjugate(value: Any) -> Any:
    return value.conj() if jax.numpy.iscomplexobj(value) else value


@tangent_p.def_abstract_eval
def _tangent_types(*values: Any, kernel: Kernel, needs: Any, whole: Any) -> list[Any]:
    binding = kernel.call.binding
    outputs = zip(values[binding.inputs.count :], binding.outputs.slots, strict=False)
    types = [
        y if unsaved.is_saved(binding.op_def, x.name) else _outlined_by(y) for y, (_, x) in outputs
    ]
    return list(itertools.compress(types, binding.differentiable_outputs))


def _outlined_by(outline: Any) -> Any:
    return outline.update(shape=outline.shape[:-1], sharding=sharding_of(outline, -1))


@tangent_p.def_impl
def _push_forward(*values: Any, **params: Any) -> list[Any]:
    def shardings(mesh: Any) -> list[Any]:
        return [y.sharding for y in _tangent_types(*map(jax.typeof, values), **params)]

    return automatically(functools.partial(_jvp, **params), values, shardings)


def _jvp(*values: Any, kernel: Kernel, needs: Any, whole: Any) -> list[Any]:
    inputs, outputs, given = _point(values, kernel, whole)
    remaining = iter(_arrays(given))
    tangents = [next(remaining) if need else None for need in needs]
    found = kernel.call.op.derivative.jvp(kernel.call, inputs, outputs, tangents)
    return [_result(x, values[0]) for x in found if x is not None]


def _pull_back(seeds: Sequence[Any], *values: Any, kernel: Kernel, needs: Any, whole: Any) -> Any:
    call, count = kernel.call, len(values) - sum(needs)
    point, tangents = values[:count], values[count:]

    def vjp(point: Any, given: Any) -> list[Any]:
        (inputs, outputs, _), remaining = _point(point, kernel, whole), iter(given)
        seeds = [next(remaining) if flow else None for flow in call.binding.differentiable_outputs]
        found = call.op.derivative.vjp(call, inputs, outputs, seeds, needs)
        return _gradients(itertools.compress(found, needs), point[0])

    found = automatically(vjp, [point, _seeds(seeds)], lambda _: map(_gradient_sharding, tangents))
    pairs = zip(found, tangents, strict=True)
    return [None] * count + [dx if private.is_undefined_primal(t) else None for dx, t in pairs]


def _map_tangent(values: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
    results = jax.vmap(functools.partial(_push_forward, **params), tuple(axes))(*values)
    return results, [0] * len(results)


def _differentiate_tangent(values: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    return jvp_of_varying(functools.partial(_push_forward, **params), values, tangents)


private.set_lowering(tangent_p, private.lower_fun(_push_forward))
private.primitive_batchers[tangent_p] = _map_tangent
private.primitive_jvps[tangent_p] = _differentiate_tangent
private.primitive_transposes[tangent_p] = _pull_back
