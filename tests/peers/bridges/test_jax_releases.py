"""What opforge says on a release of JAX that is too old, or that has lost a hook."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import bridged_ops
from declaring import declare, raises
from jax_releases import needs_jax, shard_map
from opforge.bridges.jax import private
from opforge.errors import ReleaseError

PROGRAM = """
import jax, opforge as of
{change}
for attempt in range(2):
    try:
        of.ops.neg(jax.numpy.ones(2))
    except of.OpForgeError as error:
        print(error)
with of.deployable():
    print(of.check_op("Neg").notes[0])
"""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("jax.__version__ = '0.5.3'", "opforge needs jax 0.6 or later, but 0.5.3 is installed"),
        (
            "jax.__version__ = '9.1'; del jax.interpreters.mlir.emit_python_callback",
            "jax 9.1 lacks a hook that opforge needs (cannot import name 'emit_python_callback'",
        ),
    ],
    ids=["too old", "too new"],
)
def test_such_a_release_is_refused_only_where_it_is_used(change, message):
    command = [sys.executable, "-c", PROGRAM.format(change=change)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert [message in line for line in result.stdout.splitlines()] == [True] * 3, result


def rows(kind=AxisType.Auto):
    mesh = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("i", "j"), axis_types=(kind, kind))
    return jax.device_put(np.ones(4, np.float32), NamedSharding(mesh, P("i")))


def test_a_shard_is_not_called_back_if_jax_finds_its_callbacks_in_another_way(monkeypatch):
    def emit(context, *args, emit=private.emit_callback):
        context.module_context.host_callbacks.append(None)
        return emit(context, *args)

    monkeypatch.setattr(private, "emit_callback", emit)
    # XLA is compiling by then, and wraps the error.
    with raises(jax.errors.JaxRuntimeError, f"jax {jax.__version__} lacks a hook that opforge"):
        jax.jit(bridged_ops.exp())(rows())


def test_explicit_axes_need_a_later_release(monkeypatch):
    x = rows(AxisType.Explicit)
    monkeypatch.setattr(jax, "__version__", "0.6.2")
    with raises(ReleaseError, "explicit axes needs jax 0.7.2 or later, but 0.6.2 is installed"):
        jax.jit(bridged_ops.exp())(x)


@needs_jax("0.7", "Shardy as the default")
def test_state_on_several_devices_needs_a_later_release(monkeypatch):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).stateful()
    op.kernel(lambda x: x)
    monkeypatch.setattr(jax, "__version__", "0.10.1")
    with raises(
        ReleaseError, "My, which has state, in a jit over several devices needs jax 0.10.2"
    ):
        jax.jit(op)(rows())


@needs_jax("0.6.1", "jax.shard_map")
def test_a_shard_map_over_some_axes_needs_a_later_release(monkeypatch):
    x, specs = rows(), {"in_specs": P("i"), "out_specs": P("i"), "axis_names": {"i"}}
    monkeypatch.setattr(jax, "__version__", "0.10.1")
    with raises(ReleaseError, "MyExp in a shard_map over only some axes", "0.10.2 or later"):
        jax.jit(shard_map(bridged_ops.exp(), mesh=x.sharding.mesh, **specs))(x)
