"""Calls that hold a device's standard kernels to the CPU's, in each dtype that they take."""

import itertools
from pathlib import Path

import ml_dtypes
import numpy as np

import opforge as of
from edge_calls import edge_calls
from opforge.data.libraries import get_device
from opforge.graph.placing import can_run
from opforge.support import trees
from opforge.testing.generation import Generator
from opforge.testing.samples import cases_from
from opforge_kernels import registry

TRACED = [op for op in registry if any(x.options.library == "array_api" for x in op.kernels)]
OPS = [*TRACED, registry.get("GatherV2")]


def listed_in(page):
    """The ops in a page's table of families."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    rows = text.partition("| Family | Ops |\n|---|---|\n")[2].partition("\n\n")[0].splitlines()
    return {name for row in rows for name in row.split("|")[2].strip().split(", ")}


def compare_at_the_edges(dtype, device_name):
    device = get_device(device_name)
    for call in edge_calls(dtype):
        if device.has_dtype(of.as_dtype(call.attrs.get("DstT", dtype))):
            found = call.on([of.Tensor(x).to(device_name) for x in call.arrays])
            call.check([y.to("cpu").data for y in trees.leaves(found)])


def compare_with_cpu(op, device_name):
    """On the calls that `check_op` would make."""
    device, cpu = get_device(device_name), get_device("cpu")
    samples = list(op.samples)
    cases = cases_from(op, samples, "samples", 0, _fail) if samples else Generator(op, 0, _fail)
    compared = 0
    for case in itertools.islice(cases, 400):
        if can_run(op, case.binding, "", device):
            expected = op.launcher(case.binding, cpu, "").run(case.inputs)
            launcher = op.launcher(case.binding, device, "")
            pairs = zip(launcher.input_devices, case.inputs, strict=True)
            found = launcher.run([place.receive(x, cpu) for place, x in pairs])
            for ours, theirs in zip(found, expected, strict=True):
                assert_close(launcher.output_device.to_numpy(ours), theirs)
            compared += 1
    assert compared


def _fail(fault, case):
    raise fault


def assert_close(ours, theirs):
    if (dtype := of.as_dtype(theirs.dtype)).kind in ("float", "complex"):
        assert ours.dtype == theirs.dtype
        tolerance = 8 * float(ml_dtypes.finfo(dtype.numpy).eps)
        ours, theirs = (x.astype(np.promote_types(x.dtype, np.float32)) for x in (ours, theirs))
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def same_as_cpu(device_name, op, *inputs, **attrs):
    """The arrays among the inputs go to the device."""
    moved = [of.Tensor(x).to(device_name) if isinstance(x, np.ndarray) else x for x in inputs]
    found = op(*moved, **attrs)
    assert found.device == device_name
    assert_close(found.to("cpu").data, op(*inputs, **attrs))
