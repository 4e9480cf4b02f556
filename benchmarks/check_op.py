"""How long `check_op` takes, how often it raises a false alarm, and what it misses."""

import runpy
import statistics
import subprocess
import sys
import time
from pathlib import Path

import opforge as of
from opforge_kernels import registry

EXAMPLE = Path(__file__).parents[1] / "examples" / "rms_norm.py"
SEEDS = 100

FIRST_CALL = """
import runpy, sys, time
import opforge as of
op = runpy.run_path(sys.argv[1])["RmsNorm"]
start = time.perf_counter()
of.check_op(op)
print(time.perf_counter() - start)
"""


def faults(op, seed=0):
    try:
        of.check_op(op, seed=seed)
    except AssertionError as error:
        return {failure.check for failure in error.report.failures}
    return set()


def rms_norm():
    command = [sys.executable, "-c", FIRST_CALL, str(EXAMPLE)]
    cold = statistics.median(float(subprocess.check_output(command)) for _ in range(3))
    op = runpy.run_path(str(EXAMPLE))["RmsNorm"]
    times, alarms = [], []
    for seed in range(SEEDS):
        start = time.perf_counter()
        if faults(op, seed):
            alarms.append(seed)
        times.append(time.perf_counter() - start)
    print(f"RmsNorm: {cold:.2f} s in a new process, then {statistics.median(times):.2f} s")
    print(f"RmsNorm: false alarms in {len(alarms)} of {SEEDS} seeds", *alarms)


def off_by_one_percent(rule):
    def scale(gradient):
        if isinstance(gradient, list | tuple):
            return type(gradient)(map(scale, gradient))
        is_inexact = gradient is not None and of.dtype_of(gradient).kind in ("float", "complex")
        return of.ops.mul(gradient, 1.01) if is_inexact else gradient

    def gradient(ctx, *output_gradients, **attrs):
        named = {keyword: attrs[keyword] for keyword in rule.keywords}
        return scale(rule.function(ctx, *output_gradients, **named))

    return gradient


def standard_gradients():
    """An op whose gradient is zero is still right after the change, and so counts as missed."""
    ops = [op for op in registry if op.gradient_rule]
    missed = []
    for op in ops:
        derivative = op.derivative
        op.gradient(off_by_one_percent(derivative.rule), replace=True)
        if "gradient" not in faults(op):
            missed.append(op.name)
        op.derivative = derivative
    print(f"Standard gradients made 1% too large: {len(ops) - len(missed)} of {len(ops)} caught")
    print("Missed:", *missed or ["none"])


if __name__ == "__main__":
    rms_norm()
    standard_gradients()
