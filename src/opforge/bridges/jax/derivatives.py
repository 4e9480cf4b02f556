"""The rules by which JAX differentiates and transposes that primitive."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from opforge.bridges.jax.manual_axes import vary_like, zeros_of
from opforge.bridges.jax.mapping import jvp_of_varying
from opforge.bridges.jax.primitive import Kernel, call_p, infer, new_primitive
from opforge.core import forward_mode, linear, unsaved
from opforge.core.handlers import constant_value


def _differentiate(inputs: Sequence[Any], tangents: Sequence[Any], *, kernel: Kernel) -> Any:
    outputs, call = call_p.bind(*inputs, kernel=kernel), kernel.call
    binding, derivative = call.binding, call.op.derivative
    flows = zip(tangents, binding.differentiable_inputs, strict=True)
    needs = tuple(flow and type(tangent) is not ad.Zero for tangent, flow in flows)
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
        next(results) if is_varying else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y, is_varying in zip(outputs, varies, strict=True)
    ]


def _transpose(seeds: Sequence[Any], *inputs: Any, kernel: Kernel) -> list[Any]:
    needs = list(map(ad.is_undefined_primal, inputs))
    at = _arrays(zeros_of(x.aval) if need else x for x, need in zip(inputs, needs, strict=True))
    zeros = [zeros_of(y) for y in infer(*map(jax.typeof, at), kernel=kernel)[0]]
    found = linear.transposed(kernel.call, at, zeros, _seeds(seeds), needs)
    return _gradients(found, zeros[0])


ad.primitive_jvps[call_p] = _differentiate
ad.primitive_transposes[call_p] = _transpose

# From a call's inputs, its outputs and the tangents that it `needs`, to those of its differentiable
# outputs. A value that is not saved comes as its outline, unless it is among the `whole` inputs.
# Reverse mode only ever transposes it, which gives the op's own gradient. Inside shard_map, all
# that goes in or out varies along the same axes.
tangent_p = new_primitive("opforge_tangent")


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
    return [None if type(x) is ad.Zero else _conjugate(jax.numpy.asarray(x)) for x in seeds]


def _gradients(found: Iterable[Any], model: Any) -> list[Any]:
    return [None if x is None else _conjugate(_result(x, model)) for x in found]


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
    sharding = outline.sharding.update(spec=PartitionSpec(*outline.sharding.spec[:-1]))
    return outline.update(shape=outline.shape[:-1], sharding=sharding)


@tangent_p.def_impl
def _push_forward(*values: Any, kernel: Kernel, needs: Any, whole: Any) -> list[Any]:
    inputs, outputs, given = _point(values, kernel, whole)
    remaining = iter(_arrays(given))
    tangents = [next(remaining) if need else None for need in needs]
    found = kernel.call.op.derivative.jvp(kernel.call, inputs, outputs, tangents)
    return [_result(x, values[0]) for x in found if x is not None]


def _pull_back(seeds: Sequence[Any], *values: Any, kernel: Kernel, needs: Any, whole: Any) -> Any:
    inputs, outputs, tangents = _point(values, kernel, whole)
    call, remaining = kernel.call, iter(_seeds(seeds))
    seeds = [next(remaining) if varies else None for varies in call.binding.differentiable_outputs]
    found = call.op.derivative.vjp(call, inputs, outputs, seeds, needs)
    pairs = zip(_gradients(itertools.compress(found, needs), values[0]), tangents, strict=True)
    gradients = [dx if ad.is_undefined_primal(t) else None for dx, t in pairs]
    return [None] * (len(inputs) + len(outputs)) + gradients


def _map_tangent(values: Sequence[Any], axes: Sequence[int | None], **params: Any) -> Any:
    results = jax.vmap(functools.partial(_push_forward, **params), tuple(axes))(*values)
    return results, [0] * len(results)


def _differentiate_tangent(values: Sequence[Any], tangents: Sequence[Any], **params: Any) -> Any:
    return jvp_of_varying(functools.partial(_push_forward, **params), values, tangents)


mlir.register_lowering(tangent_p, mlir.lower_fun(_push_forward), cacheable=False)
batching.primitive_batchers[tangent_p] = _map_tangent
ad.primitive_jvps[tangent_p] = _differentiate_tangent
ad.primitive_transposes[tangent_p] = _pull_back
