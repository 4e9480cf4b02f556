"""Holds a whole model on a device to the same model on the CPU."""

import numpy as np

import opforge as of


def check_model(path, output, batches, device):
    with of.device(device):
        session = of.Session(of.load_graph(path))
    on_cpu = of.Session(of.load_graph(path), optimise=False)
    for feeds in batches:
        moved = {name: of.Tensor(array).to(device) for name, array in feeds.items()}
        found = of.Tensor(session.run(output, moved))
        assert found.device == device
        expected = on_cpu.run(output, feeds)
        np.testing.assert_allclose(found.to("cpu").data, expected, 0, 1e-3, strict=True)
    # Sizes are worked out on the host, and nothing travels in either direction.
    assert "Move(" not in session.explain(output)
