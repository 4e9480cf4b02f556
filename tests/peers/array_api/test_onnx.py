"""ONNX Runtime runs what the namespace over opforge's own values makes."""

import pytest

import array_api_cases as table
import array_api_checks as checks
import opforge as of
from onnx_models import runtime

# Cumprod has no counterpart in ONNX, and ONNX Runtime has no complex numbers, little for
# bfloat16 and no ordering reductions of uint64.
FAMILIES = {
    name: [case for case in cases if "cumulative_prod" not in case]
    for name, cases in table.COMMON.items()
    if name not in ("complex", "bfloat16", "uint64")
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("sizes", ["known", "unknown"])
def test_onnx_runtime_gives_the_standards_results(family, sizes, tmp_path):
    cases = FAMILIES[family]
    if sizes == "unknown":  # Mean is exported as NaN only where it is known to have no elements
        cases = [case for case in cases if case != "xp.mean(empty, axis=0)"]
    graph, feeds, outputs = checks.graph_of(cases, is_known=sizes == "known")
    of.save_graph(graph, tmp_path / "model.onnx", outputs=[y for ys in outputs for y in ys])
    session = runtime(tmp_path / "model.onnx")
    results = iter(session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()}))
    checks.assert_as_standard(cases, [[next(results) for _ in ys] for ys in outputs])
