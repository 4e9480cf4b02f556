"""`check_op` as a whole: its report, its options, and right ops that must raise no alarm."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import opforge as of
from opforge import testing
from planted import declare, only_failure, with_kernel

EXAMPLE = Path(__file__).parents[2] / "examples" / "rms_norm.py"


@pytest.mark.parametrize("seed", [0, 4])  # with 4, terms of the gradient cancel in float32
def test_the_example_passes(seed):
    report = of.check_op(runpy.run_path(str(EXAMPLE))["RmsNorm"], seed=seed)
    assert (report.failures, report.notes) == ((), ())
    assert set(report.dtypes) == {"bfloat16", "float32", "float64"}


def test_the_example_prints_only_as_a_script(capsys):
    runpy.run_path(str(EXAMPLE), run_name="rms_norm")
    assert capsys.readouterr().out == ""
    runpy.run_path(str(EXAMPLE), run_name="__main__", init_globals={"__file__": str(EXAMPLE)})
    assert "RmsNorm passed" in capsys.readouterr().out


def test_the_error_is_ours_and_an_assertion_and_pickles():
    with pytest.raises(AssertionError) as caught:
        of.check_op(with_kernel(lambda x: 1 / 0))
    assert isinstance(caught.value, of.OpForgeError)
    assert pickle.loads(pickle.dumps(caught.value)).report == caught.value.report


def test_an_op_by_name_and_inside_a_graph():
    with_kernel(np.sin)
    with of.Graph() as graph:
        assert of.check_op("Planted").op == "Planted"
    assert len(graph) == 0


def test_an_op_of_another_registry_is_printed_by_name():
    op = of.register_op("Apart", registry=of.Registry()).input("x: float[]")
    op.kernel(lambda x: 1 / 0)
    assert only_failure(op, "crash").reproduction.startswith("Apart(x=np.array(")


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        (np.sin, {}, "takes an op or its name"),
        ("Nope", {}, "there is no op 'Nope'"),
        ("Sin", {"seed": -1}, "seed is -1"),
        ("Sin", {"reference": 3}, "the reference does not fit"),
        ("Sin", {"reference": lambda: 0}, "must take 1 argument"),
    ],
)
def test_bad_arguments_are_refused(op, options, message):
    with pytest.raises(of.OpForgeError, match=message):
        of.check_op(op, **options)


def test_what_has_no_kernel_is_noted():
    op = declare(types="float, double, int32").not_differentiable()
    op.kernel(lambda x: x, T="double")
    op.kernel(lambda x: x, T="double", device="absent")
    missing, absent = of.check_op(op).notes
    assert missing == "no kernel for T = float32, int32"
    assert absent.endswith("for device absent, was not run")


def test_an_open_type_is_held_to_the_ordinary_dtypes():
    op = of.register_op("Open").attr("T: type").input("x: T")
    op.kernel(lambda x: None, T=["numbertype", "bool"])
    assert of.check_op(op).notes == ("no kernel for T = string",)


def test_it_fails_if_nothing_could_be_run():
    assert "has no kernel" in only_failure(declare(), "coverage").message
    op = declare().check(lambda x: "too ordinary")
    op.kernel(lambda x: x)
    assert "too ordinary" in only_failure(op, "coverage").message


def test_a_kernel_cannot_write_to_the_terminal_through_the_report():
    def kernel(x):
        raise ValueError("\x1b[2J")

    with pytest.raises(AssertionError) as caught:
        of.check_op(with_kernel(kernel))
    assert "\x1b" not in str(caught.value)


def test_a_reference_gets_attrs_and_may_return_any_dtype():
    op = with_kernel(lambda x, k: x * x.dtype.type(k), types="half, float", attrs=["k: int = 3"])
    assert of.check_op(op, reference=lambda x, k: x.astype("float64") * k).ok
    only_failure(op, "reference", reference=lambda x, k: x * (k + 0.001))
    only_failure(op, "reference", reference=lambda x: 3 * x.ravel())


def test_a_reference_may_say_that_dtypes_differ():
    op = with_kernel(lambda x: np.full_like(x, x.itemsize), types="float, double")
    assert "give check_op a reference" in only_failure(op, "dtypes").message
    assert of.check_op(op, reference=lambda x: np.full(x.shape, x.itemsize)).ok


def test_a_reference_need_not_manage_every_case_but_must_manage_one():
    op = with_kernel(lambda x: x)
    report = of.check_op(op, reference=lambda x: x + 0 * x.max())
    assert any("the reference raised ValueError" in note for note in report.notes)
    only_failure(op, "reference", reference=lambda x: 1 / 0)


def test_a_higher_layer_can_add_a_check():
    def against_another_framework(trial):
        (x,) = trial.case.inputs
        trial.expect([np.asarray(np.sin(x))], "frameworks", "it differs there")

    testing.CHECKS.append(against_another_framework)
    try:
        assert of.check_op(with_kernel(np.sin)).ok
        assert "it differs there" in only_failure(with_kernel(np.cos), "frameworks").message
    finally:
        testing.CHECKS.remove(against_another_framework)


SENSITIVE = {
    "jumps": lambda x: np.floor(x / x.dtype.type(0.1875)),
    "ties": lambda x: (np.argsort(np.cos(x) ** 2, axis=-1, stable=True) == 0).astype(x.dtype),
    "poles": lambda x: x / x.sum(-1, keepdims=True, dtype=x.dtype),
    "cancelling": lambda x: np.exp(x) * np.exp(-x) - x.dtype.type(1),
    "overflow": lambda x: np.exp(x * x * x),
    "long sums": lambda x: np.cumsum(x * x, axis=-1, dtype=x.dtype),
}


@pytest.mark.parametrize("name", SENSITIVE)
def test_rounding_is_not_a_disagreement(name):
    op = declare("x: T[..., d]", types="bfloat16, half, float, double", outputs=["y: T[..., d]"])
    op.batched().kernel(SENSITIVE[name])
    assert of.check_op(op).ok


@pytest.mark.parametrize(
    "kernel", [lambda x: x**5, lambda x: x * x * x * x // 7, lambda x: (x / 2).astype(x.dtype)]
)
def test_integers_may_overflow_and_round(kernel):
    assert of.check_op(with_kernel(kernel, types="int8, uint8, uint32, int32, int64, float")).ok


def test_a_kernel_for_any_number_is_not_given_quantized_ones():
    op = of.register_op("Twice").attr("T: numbertype").input("x: T").output("y: T")
    op.kernel(lambda x: x + x)
    assert of.check_op(op).notes[0].startswith("no case had T = qint8")


def test_a_kernel_is_named_with_its_label():
    op = with_kernel(np.sin)
    op.kernel(np.cos, label="fast")
    assert "(label 'fast') disagrees" in only_failure(op, "kernels").message


def test_the_unchecked_gradient_of_a_stateful_op_is_noted():
    op = declare().stateful()
    op.kernel(lambda x: x)
    op.gradient(lambda ctx, dy: dy)
    (note,) = of.check_op(op).notes
    assert note == "the gradient's values were not checked, since the op is stateful"
