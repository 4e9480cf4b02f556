"""All that the bridge uses of PyTorch beyond its public API, and why.

This module does not import PyTorch, since handles must be marked for its compiler beforehand.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from opforge.releases import private_hooks

F = TypeVar("F", bound=Callable[..., Any])

COMPILER = "torch._dynamo"
"""Importing `torch` does not import it, and `torch.compile` does."""

_NAMES = {
    # An autograd kernel is written as those of built-in ops are. The one that `custom_op` offers
    # fails under `torch.func.grad`, and drops forward-mode tangents.
    "after_autograd": "torch._C:_after_autograd_keyset",
    "below_autograd": "torch._C:_AutoDispatchBelowAutograd",
    "FunctionAtOneLevel": "torch.autograd.function:_SingleLevelFunction",
    "at_one_level": "torch._functorch.utils:enable_single_level_autograd_function",
    # Forward mode is off inside a `jvp` rule, and an outer `jvp` would then get zeros.
    "set_forward_mode": "torch.autograd.forward_ad:_set_fwd_grad_enabled",
    # Nothing public tells whether a transform, a mode or the like is waiting for a call.
    "is_transforming": "torch._C:_are_functorch_transforms_active",
    "count_dispatch_modes": "torch._C:_len_torch_dispatch_stack",
    "is_profiling_thread": "torch._C._autograd:_profiler_enabled",
    # The public forms of these two take several times as long, in every small call.
    "is_tracing": "torch._C:_is_tracing",
    "is_autocasting": "torch._C:_is_any_autocast_enabled",
    # Nothing public tells whether a tensor has outlived `functionalize`. Its `numpy()` then
    # reads stray memory.
    "is_functional": "torch:_is_functional_tensor",
    # Nor which kernels somebody has registered for an op, from C++ or from Python.
    "has_kernel": "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "has_entry": "torch._C:_dispatch_has_kernel",
    "python_kernels": "torch.library:_impls",
    # Nor the `randomness` of a `vmap`, unless an input is mapped.
    "current_transform": "torch._functorch.pyfunctorch:retrieve_current_functorch_interpreter",
    "level_of": "torch._C._functorch:maybe_get_level",
    # Nor whether a checkpoint is running its function again.
    "current_node": "torch._C:_current_autograd_node",
    "saving_hooks": "torch._C._autograd:_top_saved_tensors_default_hooks",
    # A checkpoint ends that run with this exception, which must get past a kernel.
    "RecomputedEnough": "torch.utils.checkpoint:_StopRecomputationError",
    # Nor whether a tensor is a compiler's stand-in, perhaps inside a wrapper.
    "is_fake": "torch._subclasses.fake_tensor:is_fake",
    # In 2.9, `torch.compiler.is_compiling` holds only for the first of the compiler's passes.
    "current_compilation": "torch._guards:CompileContext.try_get",
    # No public setting has a tracer refuse a size or a number that depends on the data.
    "fake_mode_of": "torch._guards:detect_fake_mode",
    # `torch.compiler.disable` imports the compiler, and costs more per call than a small op.
    "set_strategy": "torch._C._dynamo:eval_frame.set_code_exec_strategy",
    "strategy": "torch._C._dynamo:eval_frame._FrameExecStrategy",
    "skip": "torch._C._dynamo:eval_frame._FrameAction.SKIP",
}
_USED_BELOW = (
    "torch.autograd.forward_ad:_current_level",
    "torch.autograd.profiler:_is_profiler_enabled",
    "torch.utils.checkpoint:_recomputation_hook",
    "torch.utils.checkpoint:CheckpointFunction",
    "torch.library:CustomOpDef._register_to_dispatcher",
    "torch.library:Library._destroy",
)


@functools.cache
def _get(name: str) -> Any:
    with private_hooks("torch"):
        return pkgutil.resolve_name(_NAMES[name])


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    return globals().setdefault(name, _get(name))


def require_all() -> None:
    """So that a release which lacks a name fails at once, and not in some rare call."""
    with private_hooks("torch"):
        for path in (*_NAMES.values(), *_USED_BELOW):
            pkgutil.resolve_name(path)


def never_compiled(function: F) -> F:
    """After a graph break, the compiler would rewrite a NumPy kernel in terms of PyTorch."""
    _get("set_strategy")(function.__code__, _get("strategy")(_get("skip"), _get("skip")))
    return function


def hide_from_compiler(*functions: Callable[..., Any]) -> None:
    """Like `torch.compiler.disable`, but in place: the compiler breaks its graph at each call."""
    for function in functions:
        vars(never_compiled(function))["_torchdynamo_disable"] = True


def traced_as(stand_in: Callable[..., Any]) -> Callable[[F], F]:
    """Like `torch.compiler.substitute_in_graph`, which needs the compiler to be imported."""

    def mark(function: F) -> F:
        vars(function)["_torchdynamo_inline"] = stand_in
        return function

    return mark


def trace_instances_as(cls: type, stand_in: Callable[[Any], Any]) -> None:
    """The same for a callable class. The compiler then guards on `stand_in(instance)`."""
    setattr(cls, "__script_if_tracing_wrapper", True)
    setattr(cls, "__original_fn", property(stand_in))


def stand_in_of(instance: Any) -> Any:
    return getattr(instance, "__original_fn")


forward_level = operator.attrgetter("_current_level")
"""Of `forward_ad`: negative outside `dual_level`. Asking each tensor would cost far more."""

is_profiling = operator.attrgetter("_is_profiler_enabled")
"""Of `torch.autograd.profiler`. It also holds while a profiler follows all threads."""


def replicates_implicitly(dtensor: Any) -> bool:
    """Whether the call is inside `implicit_replication`."""
    with private_hooks("torch"):
        return bool(dtensor._op_dispatcher._allow_implicit_replication)


def is_recomputing() -> bool:
    """A checkpoint runs its function again inside `backward`: in a node of its own, or a hook."""
    if (node := _get("current_node")()) is None:
        return False
    pack, _ = _get("saving_hooks")(True) or (None, None)
    is_hooked = getattr(pack, "__qualname__", "").startswith("_recomputation_hook.")
    return is_hooked or bool(node.name() == "CheckpointFunctionBackward")


@contextmanager
def without_data_sizes(tensors: Sequence[Any]) -> Iterator[None]:
    """Once a compiler has made a symbol for one, it insists that the program use that symbol."""
    mode = _get("fake_mode_of")(tensors)
    if mode is None or mode.shape_env is None:
        yield
        return
    refusing = {"allow_scalar_outputs": False, "allow_dynamic_output_shape_ops": False}
    with private_hooks("torch"):
        before = mode.shape_env.settings, mode.allow_scalar_outputs
        operator.attrgetter(*refusing)(before[0])
    mode.shape_env.settings = dataclasses.replace(before[0], **refusing)
    mode.allow_scalar_outputs = False
    try:
        yield
    finally:
        mode.shape_env.settings, mode.allow_scalar_outputs = before


# The functions below work on a CustomOpDef, which is what `opcheck` and `register_kernel` take.


def define(definition: Any, initialise: Callable[[], None], autograd: Callable[..., Any]) -> Any:
    """Run CustomOpDef's `__init__`, with our autograd kernel in place of its own.

    Gives its Library, since there is no public way to add kernels that end when it does.
    """
    replaced = []

    def register(tags: Any) -> None:
        library = definition._lib

        def impl(name: str, kernel: Any, key: str, **options: Any) -> None:
            if key == "Autograd":
                kernel, options = autograd, {"with_keyset": True}
                replaced.append(key)
            elif key == "ADInplaceOrView":
                kernel = _with_all_arguments(kernel, len(definition._opoverload._schema.arguments))
            type(library).impl(library, name, kernel, key, **options)

        library.impl = impl
        type(definition)._register_to_dispatcher(definition, tags)
        del library.impl, definition._register_to_dispatcher

    definition._register_to_dispatcher = register
    with private_hooks("torch"):
        initialise()
        if not replaced:
            raise AttributeError("CustomOpDef registers its autograd kernel in another way")
        if f"{definition._namespace}/{definition._name}/Autograd" not in _get("python_kernels"):
            raise AttributeError("torch.library lists its kernels in another way")
        operator.attrgetter("_backend_fns", "_opoverload._op", "_opoverload._schema")(definition)
        return definition._lib


def _with_all_arguments(kernel: Any, count: int) -> Callable[..., Any]:
    """The dispatcher drops each None at the end, and in 2.9 this kernel looks for a Ref there."""
    return lambda keys, *args: kernel(keys, *args, *[None] * (count - len(args)))


def order_calls(definition: Any) -> None:
    """So that a compiler neither drops nor reorders them."""
    if hasattr(definition, "register_effect"):
        definition.register_effect(pkgutil.resolve_name("torch.library:EffectType.ORDERED"))
        return
    with private_hooks("torch"):
        effects = pkgutil.resolve_name("torch._higher_order_ops.effects")
        effects._register_effectful_op(definition._opoverload, effects._EffectType.ORDERED)


def pass_for_overload(cls: type) -> None:
    """FX takes the `_schema` of a node's target for a parsed one, but a CustomOpDef's is text."""
    setattr(cls, "_schema", property(operator.attrgetter("_opoverload._schema")))  # noqa: B010


def undefine(definition: Any) -> Iterable[tuple[Any, Callable[..., Any]]]:
    """Gives the kernels that users had registered on it, with their devices."""
    definition._lib._destroy()
    return list(definition._backend_fns.items())


def redirect(old: Any, new: Any) -> None:
    """For the overload of an op that was undefined, which would call into memory that is freed."""
    old_hash = hash(old)

    class Call(functools.partial[Any]):
        def __hash__(self) -> int:  # an overload hashes as its function does, and is a key
            return old_hash

    old.__dict__ = vars(new) | {"_op": Call(new._op)}
