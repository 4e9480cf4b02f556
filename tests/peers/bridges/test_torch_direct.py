"""A repeated call on plain tensors may skip the dispatcher, but never what waits there."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from bridged_ops import pointwise
from declaring import raises
from opforge.bridges import to_torch
from opforge.bridges.torch.custom_op import TorchOp

pytestmark = pytest.mark.filterwarnings("ignore:Warning only once for all operators")
ONE = torch.ones(1)


@pytest.fixture
def op():
    op = pointwise(lambda x: x + x, types="{half, float}")
    op.gradient(lambda ctx, dy: dy + dy)
    assert op(ONE) == op(ONE) == 2
    return op


def test_plain_calls_skip_the_dispatcher(op, monkeypatch):
    monkeypatch.delattr(TorchOp, "compute")
    assert op(ONE) == 2
    with torch.no_grad():
        assert op(torch.nn.Parameter(ONE)) == 2
    with torch.inference_mode():
        assert op(ONE) == op(torch.ones(1)) == 2
    with raises(AttributeError, "compute"):
        op(torch.nn.Parameter(ONE))


def test_modes_see_the_call(op):
    seen = []

    def note(mode, function, types, args=(), keywords=None):
        seen.append(function)
        return function(*args, **keywords or {})

    for base, hook in ((TorchDispatchMode, "dispatch"), (TorchFunctionMode, "function")):
        with type("Noting", (base,), {f"__torch_{hook}__": note})():
            op(ONE)
    assert seen.count(to_torch(op).overload) == 2


def test_the_profiler_sees_the_call(op):
    with torch.autograd.profiler.profile() as profile:
        op(ONE)
    assert to_torch(op).overload.name() in [event.name for event in profile.function_events]


def test_a_profiler_of_all_threads_sees_the_call(op):
    config = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    with torch.profiler.profile(experimental_config=config) as profile:
        op(ONE)
    assert to_torch(op).overload.name() in [event.name for event in profile.events()]


def test_a_tensor_that_outlived_functionalize_keeps_its_values(op):
    kept = []
    torch.func.functionalize(lambda x: kept.append(x * 3) or x)(torch.ones(64))
    assert torch.equal(op(kept[0]), kept[0] + kept[0])


def test_an_autocast_rule_applies(op):
    torch.library.register_autocast(to_torch(op).overload, "cpu", torch.float16)
    with torch.autocast("cpu"):
        assert op(ONE).dtype == torch.float16
    assert op(ONE).dtype == torch.float32


@pytest.mark.parametrize("trace", [lambda f: make_fx(f)(ONE), lambda f: torch.jit.trace(f, ONE)])
def test_tracers_record_the_call(op, trace):
    assert trace(lambda x: op(x))(ONE * 5) == 10


def test_forward_mode_follows_a_plain_tensor(op):
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(op(forward_ad.make_dual(ONE, ONE * 3))).tangent == 6


@pytest.mark.parametrize("key", ["CPU", "AutogradCPU", "CompositeExplicitAutograd"])
def test_a_kernel_from_any_library_is_reached(op, key):
    library = torch.library.Library("opforge", "IMPL")
    library.impl(to_torch(op).overload, lambda x: x * 7, key)
    assert op(ONE) == to_torch(op).overload(ONE) == 7
    library._destroy()
    assert op(ONE) == 2
