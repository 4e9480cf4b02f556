"""The messages for a PyTorch that is too old, or that has dropped a private hook."""

import pkgutil
import runpy

import pytest
import torch
from torch.library import CustomOpDef

import opforge as of
from bridged_ops import affine
from declaring import raises
from opforge.bridges import to_torch
from opforge.bridges.torch import tensors


def lacks(*phrases):
    return raises(of.OpForgeError, f"torch {torch.__version__} lacks a hook", *phrases, "2.9 to ")


def test_a_release_below_the_bound_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0+cu128")
    with raises(of.OpForgeError, "needs torch 2.9 or later, but 2.8.0+cu128 is installed"):
        runpy.run_path(tensors.__file__)


@pytest.mark.parametrize(
    "path",
    [
        "torch._C._len_torch_dispatch_stack",
        "torch.autograd.forward_ad._current_level",
        "torch.utils.checkpoint._recomputation_hook",
    ],
)
def test_a_hook_that_has_gone_is_reported_as_the_bridge_loads(path, monkeypatch):
    owner, _, hook = path.rpartition(".")
    monkeypatch.delattr(pkgutil.resolve_name(owner), hook)
    with lacks(hook):
        runpy.run_path(tensors.__file__)


def test_an_autograd_kernel_that_cannot_be_replaced_is_reported(monkeypatch):
    def register(self, tags):
        self._lib.define(self._name + self._schema)

    monkeypatch.setattr(CustomOpDef, "_register_to_dispatcher", register)
    with lacks("autograd kernel"):
        to_torch(affine())


def test_a_list_of_kernels_that_is_no_longer_kept_is_reported(monkeypatch):
    to_torch(affine())
    monkeypatch.setattr(torch.library, "_impls", set())
    with lacks("lists its kernels"):
        to_torch(affine())
