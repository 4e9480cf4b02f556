"""An op's entry in PyTorch's dispatcher, and how its name passes to a later declaration."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.library import CustomOpDef

from opforge.bridges.torch import autocast, cuda, names, private, state
from opforge.bridges.torch.private import has_kernel, python_kernels
from opforge.bridges.torch.tensors import own_type
from opforge.errors import OpLookupError, RegistrationError
from opforge.support.forks import new_lock

NAMESPACE = "opforge"

_KEYS_ON_THE_WAY = (
    *("Autocast{}", "Autograd", "Autograd{}", "ADInplaceOrView", "BackendSelect", "{}"),
    *("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"),
)
_BACKENDS = {"CPU": torch.DispatchKey.CPU, "CUDA": torch.DispatchKey.CUDA}

lock = new_lock()
_by_name: dict[str, Definition] = {}
_serials = itertools.count()


class Definition(CustomOpDef):
    """The dispatcher keeps it for good, so it refers only weakly to the TorchOp that it runs."""

    def __init__(self, target: Any) -> None:
        op, op_def = target.op, target.op.op_def
        self._target, self._op_name = weakref.ref(target), op.name
        self.serial = next(_serials)
        self._signature = str(target.schema)
        self._has_effects = op_def.has_effects and not op_def.has_refs
        self._own_tags = [torch.Tag.cudagraph_unsafe] * cuda.may_use_host(op, target.label)
        self.autocast_rules: dict[str, torch.dtype] = {}
        self._results_vary = state.results_vary(op)
        name = names.lasting_name(op, target.label)
        if name is not None:
            retire_outdated()
        self.is_lasting = name is not None and _is_free(name)
        self._define(name if name and self.is_lasting else names.temporary_name(op.name))
        if self.is_lasting:
            self.keep_for_programs()
            self._add_alias(names.short_name(op, target.label))

    def target(self) -> Any:
        target = self._target()
        if target is None:
            raise OpLookupError(
                f"this program holds an op {self._op_name} that was declared again since, or that "
                "nothing refers to any more. Trace the program again, or keep the op's handle"
            )
        return target

    def keep_for_programs(self) -> None:
        """A function that makes a registry may drop it, while a program still needs its op."""
        root = names.root_of(self.target().op)
        if not root.origin.is_top_level:
            self._kept: object = root._registry or root  # a registry frees what it replaces

    @property
    def is_outdated(self) -> bool:
        target = self._target()
        return self.is_lasting and (target is None or not names.is_current(target.op))

    def register_autograd(self, *args: Any, **options: Any) -> NoReturn:
        raise RegistrationError(
            "PyTorch's register_autograd would be ignored, since an op has the same derivative "
            "everywhere. Use @op.gradient or @op.gradient_kernel"
        ).blame(self._op_name)

    def register_autocast(self, device_type: str, cast_inputs: torch.dtype) -> None:
        """The op's own kernels for autocast apply the rule, as does the handle."""
        op_def, dtype = self.target().op.op_def, own_type(cast_inputs)
        declared = [arg.type for arg in op_def.inputs]
        allowed = [op_def.attr(x).allowed or [dtype] if type(x) is str else [x] for x in declared]
        if device_type not in autocast.KEYS or not any(dtype in choices for choices in allowed):
            raise RegistrationError(
                f"a rule for autocast needs 'cpu' or 'cuda', and a dtype that an input may have, "
                f"not {device_type!r} and {dtype}"
            ).blame(self._op_name)
        self.autocast_rules[device_type] = cast_inputs

    def has_other_kernels(self, backend: str = "CPU") -> bool:
        """Whether anybody has registered a kernel that a call on plain tensors would reach."""
        is_in_python = self.has_python_kernels(backend)
        return is_in_python or has_kernel(self._qualified_name, _BACKENDS[backend])

    def has_python_kernels(self, backend: str = "CPU") -> bool:
        """The same for those that were registered from Python, which is far quicker to tell."""
        return not self._on_the_way[backend].isdisjoint(python_kernels)

    def retire(self) -> None:
        """Give up the lasting name. The overload that had it goes on to run the same op."""
        overload, packet = self.overload, self.overload.overloadpacket
        kernels = private.undefine(self)
        for alias in [name for name, held in vars(_namespace()).items() if held is packet]:
            delattr(_namespace(), alias)
        # If another Library has kernels under the name, its entry lives on, tied to `overload`.
        if not private.has_entry(self._qualified_name):
            del _by_name[self.name]
        self.is_lasting, self._kept = False, None
        self._define(names.temporary_name(self._op_name))
        for device, kernel in kernels:
            self.register_kernel(device, kernel)
        private.redirect(overload, self.overload)
        private.redirect(packet, self.overload.overloadpacket)

    def _define(self, name: str) -> None:
        vars(_namespace()).pop(name, None)  # another op's alias gives way
        compute = self._kernel("compute")
        parts = NAMESPACE, name, self._signature, compute, self._own_tags
        initialise = functools.partial(super().__init__, *parts)
        library = private.define(self, initialise, self._kernel("record"))
        library.impl(name, compute, "CompositeExplicitAutograd")
        for key in autocast.KEYS.values():
            library.impl(name, self._kernel("autocast"), key)
        self.register_fake(self._kernel("infer"))
        self.register_vmap(self._kernel("map"))
        if self._has_effects:
            private.order_calls(self)
        if self._results_vary:
            library.impl(name, self._kernel("check_randomness"), "FuncTorchVmapMode")
        self.name, self._qualified_name = name, f"{NAMESPACE}::{name}"
        self.overload: Any = getattr(_namespace(), name).default
        self.__module__, self.__qualname__ = "opforge.bridges.torch.fx", name
        self._on_the_way = {
            backend: {f"{NAMESPACE}/{name}/{key.format(backend)}" for key in _KEYS_ON_THE_WAY}
            for backend in _BACKENDS
        }
        python_kernels.difference_update(*self._on_the_way.values())  # so that an override shows
        _by_name[name] = self

    def _kernel(self, method: str) -> Callable[..., Any]:
        return private.never_compiled(lambda *args: getattr(self.target(), method)(*args))

    def _add_alias(self, name: str | None) -> None:
        if name is not None and name not in _by_name:
            setattr(_namespace(), name, self.overload.overloadpacket)


def named(name: str) -> Definition:
    if name not in _by_name:
        raise OpLookupError(f"PyTorch has no op {NAMESPACE}::{name}. Call to_torch on the op first")
    return _by_name[name]


def retire_outdated() -> None:
    """All at once, since a compiled program holds the names of an op and of its gradient."""
    with lock:
        for definition in list(_by_name.values()):
            if definition.is_outdated:
                definition.retire()


def _is_free(name: str) -> bool:
    """A library from `opforge build` may have taken it."""
    return name not in _by_name and not private.has_entry(f"{NAMESPACE}::{name}")


def _namespace() -> Any:
    return getattr(torch.ops, NAMESPACE)
