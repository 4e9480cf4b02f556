"""How the benchmarks of small calls time and report them."""

import gc
import timeit


def race(*contenders, number=1, rounds=5):
    """The least seconds per call of each. They take turns, so that noise falls on all alike."""
    timers = [timeit.Timer(contender, setup=gc.enable) for contender in contenders]
    times = [[timer.timeit(number) / number for timer in timers] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def start():
    # The peers' own objects would slow every collection, whoever set it off.
    gc.collect()
    gc.freeze()
    print(f"{'Work / peer':54} {'opforge':>8} {'peer':>8}")


def report(work, ours, theirs, unit="µs", scale=1e6):
    print(f"{work:54} {ours * scale:8.2f} {theirs * scale:8.2f} {unit:3} ratio {ours / theirs:.3f}")
