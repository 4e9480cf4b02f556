import runpy
from pathlib import Path

import pytest


@pytest.fixture
def output_of(capsys):
    def run(name):
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_my_op(output_of):
    assert output_of("my_op.py") == ["my op!", "5, 4", "my op!", "6, 4"]


def test_tensor(output_of):
    lines = output_of("tensor.py")
    assert (lines[0], lines[3]) == ("3 3 3 14.0", " [7. 1. 1. 1. 7.]")


def test_layers(output_of):
    first_items = [line.partition("]")[0].split() for line in output_of("layers.py")]
    assert [items[-1] for items in first_items] == ["1.5", "1.5", "3."]
    assert ["0.75," in items for items in first_items] == [True, False, False]


def test_fit(output_of):
    losses = [float(line.split()[-1]) for line in output_of("fit.py")]
    assert losses[-1] < losses[0] / 50


def test_frozen_graph(output_of):
    assert output_of("frozen_graph.py") == ["[[0.196 0.804]", " [0.944 0.056]]"]


def test_lookup_table(output_of):
    assert output_of("lookup_table.py") == [
        "Tensor([2, 1], dtype=int64)",
        "Tensor([ 2, -1], dtype=int64)",
        "Tensor([-1, -1], dtype=int64)",
        "[ 1 -1  3]",
    ]


def test_linear_cross_entropy(output_of):
    assert output_of("linear_cross_entropy.py")[0] == "[2.4076 0.    ]"


def test_nufft(output_of):
    assert output_of("nufft.py")[0] == "[ 1.      0.5403 -0.8011]"
