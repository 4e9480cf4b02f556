import os
import subprocess
import sys

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, run_module

CELL = """
Scale = of.register_op("Scale").input("x: double").output("y: double")
@Scale.kernel
def scale(x): return x * factor
@Scale.gradient_kernel
def scale_gradient(ctx, dy): return dy * factor
"""


def test_a_cell_may_run_twice_and_old_handles_keep_their_definition():
    old, x = run_module("cell", CELL, factor=2)["Scale"], np.ones(())
    with of.Graph() as graph:
        y = of.ops.scale(x)
    run_module("cell", CELL, factor=3)
    assert (of.ops.scale(x), of.grad(of.get_op("Scale"))(x)) == (3, 3)
    assert (old(x), of.grad(old)(x), of.Session(graph).run(y)) == (2, 2, 2)


def test_two_packages_clash_unless_they_use_namespaces():
    run_module("a", "of.register_op('Transform'); of.register_op('A>Transform')")
    with raises(of.RegistrationError, "Transform at b.py:1", "at a.py:1"):
        run_module("b", "of.register_op('Transform')")
    run_module("b", "of.register_op('B>Transform')")
    assert (of.ops.a.transform.name, of.ops.b.transform.name) == ("A>Transform", "B>Transform")
    run_module("b", "of.register_op('Transform', replace=True)")
    assert of.ops.transform.origin.module == "b"


@pytest.mark.parametrize(
    "fail", [lambda op: op.attr("n: itn"), lambda op: op.input("x: T").op_def, lambda op: op.doc(1)]
)
def test_a_failed_draft_leaves_the_registry_as_it_was(fail):
    registry = of.Registry()
    good = of.register_op("My", registry=registry)
    for name in ("My", "New"):
        with raises(of.SpecError):
            fail(of.register_op(name, registry=registry))
    assert list(registry) == [good]
    assert registry.ops.my is good


def test_a_users_op_shadows_a_standard_one_but_not_for_operators():
    standard = of.ops.add_v2
    ours = of.register_op("AddV2")
    assert of.ops.add_v2 is of.get_op("AddV2") is ours is not standard
    assert (of.Tensor(1) + 1).item() == 2


def test_an_isolated_registry_is_isolated():
    registry = of.Registry()
    declare(name="Private", registry=registry)
    assert "Relu" not in registry
    with raises(LookupError, "there is no op 'Private'"):
        of.get_op("Private")


def test_a_shared_snake_case_name_is_an_error_at_look_up():
    for name in ("TopN", "Top_n"):
        of.register_op(name)
    assert of.get_op("TopN").name == "TopN"
    with raises(of.OpForgeError, "'top_n' is ambiguous", "TopN at ", "Top_n at "):
        of.ops.top_n  # noqa: B018


def test_look_ups_suggest_and_complete():
    with raises(AttributeError, "Did you mean 'sigmoid'?"):
        of.ops.sigmiod  # noqa: B018
    assert {"const", "relu"} <= set(dir(of.ops))


def python(source, **environment):
    command = [sys.executable, "-c", source]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_importing_opforge_imports_nothing_heavy():
    heavy = {"lark", "ml_dtypes", "click", "rich", "opforge_ops", "google", "torch", "graphviz"}
    assert python(f"import sys, opforge; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_every_public_name_is_there():
    assert all(getattr(of, name) is not None and name in dir(of) for name in of.__all__)
    assert not hasattr(of, "absent")


def test_plugins_load_on_first_look_up_and_a_broken_one_only_warns(tmp_path):
    (tmp_path / "extra-1.dist-info").mkdir()
    (tmp_path / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    entries = "[opforge.plugins]\nextra = extra:registry\nbroken = absent\n"
    (tmp_path / "extra-1.dist-info/entry_points.txt").write_text(entries)
    (tmp_path / "extra.py").write_text(
        "import opforge as of\nregistry = of.Registry()\nof.register_op('Extra', registry=registry)"
    )
    source = "import opforge as of; print(of.ops.extra.name, of.ops.relu.name)"
    result = python(source, PYTHONPATH=str(tmp_path))
    assert result.stdout == "Extra Relu\n"
    assert "plugin 'broken' failed to load" in result.stderr
