from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opforge as of
from opforge_kernels.fast import recurrent as tuned
from opforge_kernels.numpy import recurrent
from opforge_ops.recurrent import GATES, Recurrence
from tuned_kernels import assert_agrees, natively, normal, spoilt

each_cell = pytest.mark.parametrize("cell", GATES)


def call_of(cell, steps, batch, units, reverse=False):
    rows = GATES[cell] * units
    initial = [normal(batch, units, seed=i) for i in range(2 if cell == "LSTM" else 1)]
    attrs = {"cell": cell, "r": normal(rows, units) / np.float32(units**0.5), "reverse": reverse}
    attrs["state_bias"] = normal(units) if cell == "GRU" else None
    return normal(steps, batch, rows), initial, attrs


def check(sums, initial, attrs, lengths=None, launches=1):
    (y, final), loops = natively(Recurrence, sums, initial, lengths, **attrs)
    assert loops == ["recurrent.recur"] * launches
    expected, states = recurrent.recurrence(sums, initial, lengths, **attrs)
    for pair in zip([y, *final], [expected, *states], strict=True):
        assert_agrees(*pair)


@each_cell
@pytest.mark.parametrize("batch", [1, 2, 7, 51])
@pytest.mark.parametrize("units", [1, 17, 64, 277])
def test_every_remainder_of_sequences_and_units(cell, batch, units):
    check(*call_of(cell, 4, batch, units))
    check(*call_of(cell, 5, batch, units, reverse=True), np.arange(3, batch + 3, dtype="i") % 6)


@each_cell
def test_nan_and_infinity_stay_in_their_sequences(cell):
    sums, initial, attrs = call_of(cell, 3, 9, 40)
    check(spoilt(sums), initial, attrs)


def test_inputs_in_any_layout():
    sums, initial, attrs = call_of("LSTM", 6, 3, 40)
    check(sums[::-2], [x[::-1, ::-1] for x in initial], attrs, np.int32([3, 0, 1, 0, 2])[::2])


def test_a_long_layer_takes_several_launches(monkeypatch):
    monkeypatch.setattr(tuned, "_PRODUCTS_PER_LAUNCH", 3 * 4 * 256 * 256)
    check(*call_of("LSTM", 7, 1, 256), launches=3)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_an_empty_layer_stays_on_numpy(steps, batch):
    check(*call_of("GRU", steps, batch, 8), launches=0)


def test_a_length_must_fit_the_steps():
    sums, initial, attrs = call_of("RNN", 3, 1, 8)
    with pytest.raises(of.KernelError, match="lengths has 4"):
        Recurrence(sums, initial, [4], **attrs)


def test_callers_get_the_same_bits_with_the_pools_help_or_without():
    sums, initial, attrs = call_of("LSTM", 50, 1, 256)
    with of.Graph() as graph:
        y, _ = Recurrence(of.placeholder("float32", sums.shape, "sums"), initial, **attrs)
    session = of.Session(graph)
    with ThreadPoolExecutor(3) as callers:
        results = callers.map(lambda _: session.run(y, {"sums": sums}).tobytes(), range(20))
    assert set(results) == {session.run(y, {"sums": sums}).tobytes()}
