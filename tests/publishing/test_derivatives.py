"""What snapshots, `breaking_changes`, the reference and stubs make of an op's derivatives."""

import json
from types import ModuleType

import pytest

import opforge as of
from declaring import declare
from opforge.publishing.derivatives import derivative_facts
from opforge.publishing.reference import reference_page
from opforge.publishing.snapshots import dump_snapshot, load_snapshot
from opforge.publishing.stubs import module_stub


def product():
    return declare(inputs=["x: float[n]", "w: float[n]", "k: int32"], outputs=["y: float[n]"])


def having(op, *rules):
    for rule in rules:
        getattr(op, rule)(lambda *args: None)
    return op


@pytest.mark.parametrize(
    ("op", "version"),
    [
        (having(product().not_differentiable("w"), "gradient_kernel", "jvp_kernel"), 1),
        (product().saves(), 2),
        (product().residual("r: resource"), 2),
        (product().linear("x"), 2),
        (product().surrogate_gradient(), 2),
        (product().not_differentiable("y"), 2),
    ],
)
def test_a_snapshot_holds_the_declaration_in_the_lowest_version(op, version):
    text = dump_snapshot([op.op_def])
    assert json.loads(text)["version"] == version
    assert load_snapshot(text.encode()) == {"My": op.op_def}


@pytest.mark.parametrize("rule", ["gradient_kernel", "jvp_kernel", "gradient", "decomposition"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda op: op.saves("x", "w", "k"), "output y is no longer saved"),
        (lambda op: op.residual("r: bool"), "the residuals changed from () to (r: bool)"),
        (lambda op: op.saves("x", "w", "k", "y").linear("x").surrogate_gradient(), None),
    ],
)
def test_keeping_other_values_breaks_only_derived_nodes(rule, change, expected):
    changes = of.breaking_changes(product().op_def, having(change(product()), rule))
    breaks = expected and rule.endswith("kernel")
    assert changes == ([f"{expected}, which breaks saved derivatives"] if breaks else [])


def test_saving_more_breaks_them_too():
    new = having(product(), "gradient_kernel")
    (change,) = of.breaking_changes(product().saves("w", "k", "y").op_def, new)
    assert change.startswith("input x is now saved")


@pytest.mark.parametrize("specs", [[], ["s: bool"], ["r: float"], ["s: bool", "r: bool"]])
def test_any_gradient_may_have_read_a_residual(specs):
    new = product()
    for spec in specs:
        new.residual(spec)
    (change,) = of.breaking_changes(product().residual("r: bool").op_def, new.op_def)
    assert change.startswith("the residuals changed from (r: bool)")


@pytest.mark.parametrize(
    ("op", "modes"),
    [
        (product(), None),
        (having(product().not_differentiable("y"), "gradient"), None),
        (having(product(), "gradient_kernel"), "reverse mode"),
        (having(product(), "jvp_kernel"), "forward mode"),
        (having(product(), "gradient"), "reverse mode and forward mode"),
        (having(product(), "gradient_kernel", "decomposition"), "reverse mode and forward mode"),
        (having(product().linear("x", "w"), "gradient_kernel"), "reverse mode and forward mode"),
        (having(product().linear("x"), "gradient_kernel"), "reverse mode and forward mode in x"),
        (having(product().linear("x").stateful(), "gradient_kernel"), "reverse mode"),
        (
            having(product().surrogate_gradient(), "gradient_kernel", "decomposition"),
            "reverse mode",
        ),
    ],
)
def test_modes(op, modes):
    assert next(derivative_facts(op), None) == modes


def test_the_reference_has_residuals_and_stubs_do_not(tmp_path):
    op = product().residual("mask: bool[n]").saves("w").linear("x").surrogate_gradient()
    page = reference_page("my_ops", [having(op, "gradient_kernel")])
    assert "| residual | `mask` | `bool[n]` |" in page
    assert page.endswith(
        "Derivatives: reverse mode; linear in `x`; a surrogate gradient, which is not the "
        "derivative; saves `w`; keeps `mask` from its kernel.\n"
    )
    module = ModuleType("my_ops")
    module.My, module.__file__ = op, str(tmp_path / "my_ops.py")
    (tmp_path / "my_ops.py").write_text("My = None")
    assert "mask" not in module_stub(module)
