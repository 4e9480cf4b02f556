"""A kernel on opforge's own values needs no gradient rule."""

import numpy as np
import pytest

import array_api_cases as table
import array_api_checks as checks
import opforge as of
from opforge_ops.array_api import NAMESPACE as xp

FAMILIES = pytest.mark.parametrize("cases", table.DIFFERENTIABLE.values(), ids=table.DIFFERENTIABLE)


def loss(case, values):
    return checks.weighted_sum(case, xp, {name: xp.wrap(x) for name, x in values.items()}).raw


def slope_by_grad(function, case, inputs):
    """It is made of ops, and so can be differentiated again."""
    changes = checks.directions(case)
    gradients = of.grad(lambda floats: function(inputs | floats))({n: inputs[n] for n in changes})
    return sum(xp.sum(xp.wrap(gradients[name]) * d) for name, d in changes.items()).raw


@FAMILIES
def test_first_and_second_order(cases):
    for case in cases:

        def first(inputs, case=case):
            return slope_by_grad(lambda values: loss(case, values), case, inputs)

        inputs = checks.inputs_of([case])
        assert float(first(inputs)) == pytest.approx(checks.expected_slope(case), 1e-5), case
        curvature = checks.slope(lambda inputs: float(first(inputs)), case)
        assert float(slope_by_grad(first, case, inputs)) == pytest.approx(curvature, 1e-5), case


@FAMILIES
def test_in_a_graph_of_unknown_sizes(cases):
    for case in cases:
        inputs, names = checks.inputs_of([case]), list(checks.directions(case))
        with of.Graph() as graph:
            values = checks.placeholders(inputs, is_known=False)
            gradients = of.gradients(loss(case, values), [values[name] for name in names])
        found = dict(
            zip(names, of.Session(graph, optimise=False).run(gradients, inputs), strict=True)
        )
        wanted = pytest.approx(checks.expected_slope(case), 1e-5)
        assert checks.along_directions(case, found) == wanted, case


def gradient(case, x):
    return np.asarray(of.grad(lambda x: checks.evaluate_raw([case], xp, {"x": x})[0][0])(x))


@pytest.mark.parametrize(("case", "wanted"), table.KINKS.items())
def test_kinks(case, wanted):
    assert gradient(case, np.float32([0, 1, 2])).tolist() == wanted


SLOPES = {
    "xp.tan(x)": lambda x: np.cos(x) ** -2,
    "xp.expm1(x)": np.exp,
    "xp.sinh(x)": np.cosh,
    "xp.cosh(x)": np.sinh,
    "xp.asinh(x)": lambda x: 1 / np.hypot(x, 1),
    "xp.acosh(x)": lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1),
    "xp.atanh(x)": lambda x: np.where(abs(x) < 1, 1 / (1 - x * x), np.nan),
    "xp.hypot(x, x)": lambda x: np.sign(x) * np.sqrt(2),
    "xp.hypot(x, 1.0)": lambda x: x / np.hypot(x, 1),
    "xp.logaddexp(x, 0.0)": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("case", SLOPES)
def test_a_composed_function_has_an_accurate_gradient_over_its_range(case):
    sizes = np.float32([*np.logspace(-30, 38, 137), 0.999, 1.001, 50, 88, 89])
    x = np.concatenate([-sizes, [np.float32(0)], sizes])
    with np.errstate(all="ignore"):
        wanted = SLOPES[case](x.astype("float64")).astype("float32")
    is_defined = ~np.isnan(wanted)
    np.testing.assert_allclose(gradient(case, x)[is_defined], wanted[is_defined], 2e-6, 1e-37)
