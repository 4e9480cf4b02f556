"""Checks that a decomposition is made of ops, and computes what the kernels do."""

from __future__ import annotations

from opforge.data.libraries import CPU
from opforge.support.messages import shorten
from opforge.testing.graphs import KNOWN_SHAPES, Staged
from opforge.testing.report import Fault
from opforge.testing.trial import Trial


def check_decomposition(trial: Trial) -> None:
    """It is traced in a graph, as it is when saved, where a call of NumPy cannot pass."""
    case, decomposition = trial.case, trial.case.op.decomposed
    if decomposition is None or trial.route.device is not CPU:
        return
    staged, count = Staged(case, trial.route, KNOWN_SHAPES), case.binding.visible.count
    try:
        with staged.graph:
            found = staged.run(decomposition.apply(case.binding, staged.inputs)[:count])
    except Exception as error:
        detail = f"{type(error).__name__}: {shorten(str(error), 600)}"
        raise Fault("decomposition", f"{decomposition} fails in a graph: {detail}") from error
    trial.expect(found, "decomposition", f"{decomposition} disagrees with {trial.route}")
