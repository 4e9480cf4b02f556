"""Calls that hold a device's standard kernels to the CPU's, in each dtype that they take."""

import itertools

import numpy as np

import opforge as of
from opforge.data.libraries import get_device
from opforge.graph.placing import can_run
from opforge.testing.generation import Generator
from opforge.testing.samples import cases_from
from opforge_kernels.array_api.table import BORROWED, ENTRIES

OPS = list(dict.fromkeys(entry.op for entry in (*ENTRIES, *BORROWED)))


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
    if theirs.dtype.kind == "f":
        tolerance = 8 * np.finfo(theirs.dtype).eps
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
