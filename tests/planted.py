"""Small ops for `check_op` to find faults in."""

import numpy as np
import pytest

import opforge as of


def declare(*inputs, types="float", outputs=("y: T[...]",), attrs=()):
    op = of.register_op("Planted").attr(f"T: {{{types}}}")
    for method, specs in ((op.attr, attrs), (op.input, inputs or ["x: T[...]"])):
        for spec in specs:
            method(spec)
    for spec in outputs:
        op.output(spec)
    return op


def with_kernel(kernel, *inputs, **declaration):
    op = declare(*inputs, **declaration)
    op.kernel(kernel)
    return op


def failures(op, **options):
    """What `check_op` finds, by check. Each reproduction is run, and must fail in the same way."""
    with pytest.raises(AssertionError) as caught:
        of.check_op(op, **options)
    found = caught.value.report.failures
    for failure in found:
        assert failure.reproduction in str(caught.value)
        assert len(failure.reproduction) < 2000
        with pytest.raises(of.OpForgeError) as again:
            eval(failure.reproduction, {"of": of, "np": np, op.name: op, **options})
        if isinstance(again.value, of.KernelError | of.ValidationError):
            assert failure.message.splitlines()[0] in str(again.value)
        else:
            assert failure.check in [each.check for each in again.value.report.failures]
    return {failure.check: failure for failure in found}


def only_failure(op, check, **options):
    found = failures(op, **options)
    assert list(found) == [check]
    return found[check]
