"""Ops that give or take Handles."""

import itertools
import threading

import numpy as np
import pytest

import opforge as of
import strict_device  # noqa: F401 (registers the device)
from planted import declare, only_failure, with_kernel

X = np.float32([1, 2, 3])
kinds = pytest.mark.parametrize("kind", ["resource", "variant"])


def taking(kernel, kind="resource", *more):
    inputs = f"table: {kind}", "x: T[n]", *more
    return with_kernel(kernel, *inputs, types="float, double", outputs=["y: T[n]"])


@kinds
def test_an_op_that_gives_a_handle_is_checked_but_for_its_value(kind):
    def kernel(x):
        return of.Handle(threading.Lock()), x * 2

    op = with_kernel(kernel, types="float, double", outputs=[f"h: {kind}", "y: T[...]"])
    op.gradient(lambda ctx, dh, dy: dy * 2)
    note = "Handles are not compared by value, so what h holds was not checked"
    assert note in of.check_op(op).notes
    assert of.check_op(op, reference=lambda x: (None, x + x)).ok
    only_failure(op, "reference", reference=lambda x: (of.Handle(1), x))
    op.kernel(lambda x: ({}, x * 2), label="bare")
    only_failure(op, "outputs")


@pytest.mark.parametrize("output", ["resource", "variant", "U", "N * variant"])
def test_an_op_that_gives_nothing_else(output):
    op = of.register_op("Make").attr("U: {variant}").attr("N: int").output(f"h: {output}")

    def make(N):
        return [of.Handle({})] * N if "N" in output else of.Handle({})

    op.kernel(make)
    assert of.check_op(op).cases
    assert of.check_op(op, reference=make).cases


@kinds
def test_a_handle_is_not_made_up(kind):
    failure = only_failure(taking(lambda table, x: x, kind), "coverage")
    assert "input table takes a Handle" in failure.message
    assert ".sample(of.Handle(" in failure.message


@pytest.mark.parametrize("spec", ["table: variant?", "table: N * variant"])
def test_a_handle_that_a_call_can_do_without_is_noted(spec):
    op = declare("x: T[...]", spec, attrs=["N: int >= 0"]).not_differentiable()
    op.kernel(lambda x, table: x)
    notes = of.check_op(op).notes
    assert notes == ("no case had a Handle for table. Give one in a sample",)
    handle = [of.Handle(1)] if "N" in spec else of.Handle(1)
    assert of.check_op(op, samples=[(X, handle)]).notes == ()


def test_a_plain_type_gets_no_handles():
    op = of.register_op("Same").attr("T: type").input("x: T").output("y: T")
    op.kernel(lambda x: x)
    assert not {"resource", "variant"} & set(of.check_op(op).dtypes)
    assert of.check_op(op, samples=[of.Handle(1)]).dtypes == ("variant",)


@kinds
def test_a_sample_keeps_its_handle_and_its_dtypes(kind):
    handle, seen = of.Handle(X), set()

    def kernel(table, x):
        seen.add(table)
        return table.value.copy()

    op = taking(kernel, kind).sample(handle, [1.0, 2, 3])
    assert "no case had T = float64" in of.check_op(op).notes
    assert of.check_op(op, reference=kernel).ok
    assert seen == {handle}


@pytest.mark.parametrize("register", ["gradient", "gradient_kernel"])
def test_the_gradient_beside_a_handle(register):
    op = taking(lambda table, x: x * table.value, "variant").sample(of.Handle(3), X)
    getattr(op, register)(lambda ctx, dy: (None, dy * 3))
    assert of.check_op(op).ok
    getattr(op, register)(lambda ctx, dy: (None, dy), replace=True)
    assert only_failure(op, "gradient").reproduction.endswith(".samples[0]])")


def test_a_batched_op_with_a_handle():
    op = declare("table: variant", "x: T[...]").batched().sample(of.Handle(3), X)
    op.kernel(lambda table, x: x * table.value)
    assert of.check_op(op).ok


def test_state_in_a_variant_must_be_declared():
    def count(table, x):
        return x + next(table.value)

    samples = [(of.Handle(itertools.count()), X)]
    only_failure(taking(count, "variant"), "determinism", samples=samples)
    assert of.check_op(taking(count, "resource"), samples=samples).ok


def test_a_reference_may_find_the_state_changed():
    def add(table, x):
        is_new = int(x) not in table.value
        table.value.add(int(x))
        return np.array(is_new)

    op = with_kernel(add, "table: resource", "x: T[]", types="int32", outputs=["y: bool[]"])
    report = of.check_op(op, samples=[(of.Handle(set()), 3)], reference=add)
    assert "some cases were not compared, since each call changes a Handle" in report.notes


def test_a_reference_counts_where_the_state_is_steady():
    op = taking(lambda table, x: x * table.value).sample(of.Handle(2), X)
    only_failure(op, "reference", reference=lambda table, x: x)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("labels", [[""], ["", "other"]])
def test_a_handle_may_be_used_up(count, labels):
    op = declare("table: resource", "x: T[n]", outputs=["y: T[n]"])
    for label in labels:
        op.kernel(lambda table, x: x + table.value.pop(), label=label or None)
    report = of.check_op(op, samples=[(of.Handle([1] * count), X)])
    assert "some cases were not checked, since earlier calls used up a Handle" in report.notes


def test_a_stateful_op_that_crashes_is_still_found():
    op = taking(lambda table, x, w: x * w, "resource", "w: T[n]?").sample(of.Handle({}), X, X)
    assert "Left out: w" in only_failure(op, "crash").message


def test_a_kernel_on_another_device_gets_the_handle_too():
    op = taking(lambda table, x: x * table.value, "variant").sample(of.Handle(2.0), X)
    op.kernel(lambda table, x: x * table.value, device="strict")
    assert not any("was not run" in note for note in of.check_op(op).notes)
    op.kernel(lambda table, x: x + table.value, device="strict", replace=True)
    only_failure(op, "kernels")
