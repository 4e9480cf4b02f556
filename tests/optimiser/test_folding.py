import numpy as np

import opforge as of
from declaring import raises
from opforge.optimiser import folding
from planning import noise, optimised, planned

ops = of.ops


def test_what_depends_only_on_constants_is_worked_out_beforehand():
    def function(x):
        first, second = ops.unpack(ops.exp(of.constant(noise(2, 3))), 2)
        return ops.sin(x) @ ops.expand_dims(first * second, 1)

    assert optimised(function, noise(4, 3), without="linear") == ["Sin", "BatchMatMulV2"]
    assert "Exp" in optimised(function, noise(4, 3), without="constants")


def test_a_folded_result_is_a_new_array_each_time():
    with of.Graph() as graph:
        y = of.constant([1, 2]) + 1
    session = of.Session(graph)
    session.run(y)[:] = 0
    assert (planned(session, y), session.run(y).tolist()) == ([], [2, 3])


def test_a_constant_grows_only_so_far():
    with of.Graph() as graph:
        small, large = (ops.fill([folding.SMALL_BYTES // 4 + extra], 1.0) for extra in (0, 1))
        no_larger = -of.constant(np.zeros(folding.SMALL_BYTES, np.float32))
        unknown = ops.where([True, False])
    assert planned(of.Session(graph), [small, large, no_larger, unknown]) == ["Fill", "Where"]


def test_all_constants_together_grow_only_so_far(monkeypatch):
    monkeypatch.setattr(folding, "SPARE_BYTES", 10_000)
    with of.Graph() as graph:
        fills = [ops.fill([1000], float(n)) for n in range(5)]
    assert planned(of.Session(graph), fills) == ["Fill"] * 3


def test_a_node_that_fails_is_left_to_fail_in_its_turn():
    with of.Graph() as graph:
        is_valid = of.placeholder("bool", [])
        with of.control_dependencies([of.ops.assert_(is_valid, ["invalid"])]):  # noqa: PT009
            y = ops.floor_div(1, of.constant(1) - 1, name="y")
    session = of.Session(graph)
    with raises(of.KernelError, "FloorDiv (node 'y')", "division by zero"):
        session.run(y, {is_valid: True})
    with raises(of.KernelError, "Assert", "invalid"):
        session.run(y, {is_valid: False})


def test_shapes_that_folding_shows_not_to_fit_are_reported_by_the_run():
    with of.Graph() as graph:
        x = of.placeholder("float32", [6])
        y = ops.relu(ops.reshape(x, of.constant([2, 1]) + 2, name="y"))
    with raises(of.ValidationError, "Reshape (node 'y')", "do not fit"):
        of.Session(graph).run(y, {x: np.zeros(6, np.float32)})


def test_shapes_that_came_from_a_constant_are_not_trusted_once_it_is_fed():
    with of.Graph() as graph:
        x, wanted = of.placeholder("float32", [6]), of.constant([2, 3])
        y = ops.relu(ops.reshape(x, wanted))
        shape = ops.shape(y)
    found, _ = of.Session(graph).run([shape, y], {x: np.zeros(6, np.float32), wanted: [6, 1]})
    assert found.tolist() == [6, 1]
