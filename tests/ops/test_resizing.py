import tracemalloc

import numpy as np
import pytest

import opforge as of

ROW = np.uint8([30, 0, 60]).reshape(1, 1, 3, 1)


@pytest.mark.parametrize(
    ("attrs", "nearest", "bilinear"),
    [
        ({}, [30, 30, 0, 60], [30, 7.5, 30, 60]),
        ({"align_corners": True}, [30, 0, 0, 60], [30, 10, 20, 60]),
        ({"half_pixel_centers": True}, [30, 0, 0, 60], [30, 11.25, 22.5, 60]),
    ],
)
def test_alignments(attrs, nearest, bilinear):
    assert of.ops.resize_nearest_neighbor(ROW, [1, 4], **attrs).ravel().tolist() == nearest
    assert of.ops.resize_bilinear(ROW, [1, 4], **attrs).ravel() == pytest.approx(bilinear, 1e-6)


def test_an_empty_size_is_refused():
    with pytest.raises(of.ValidationError, match=r"\[1, 0, 4, 1\] need a height"):
        of.ops.resize_bilinear(ROW, [0, 4])


@pytest.mark.parametrize("resize", [of.ops.resize_nearest_neighbor, of.ops.resize_bilinear])
@pytest.mark.parametrize("size", [(1, 2000), (2000, 1)])
def test_turning_a_row_into_a_column_takes_little_memory(resize, size):
    with of.Graph() as graph:
        x = of.placeholder("float32", [1, *size[::-1], 1])
        y = resize(x, list(size))
        fetches = [y, *of.gradients(y, [x])]
    session = of.Session(graph, optimise=False)
    tracemalloc.start()
    try:
        y, dx = session.run(fetches, {x: np.ones(x.shape.dims, np.float32)})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (y.sum(), dx.sum()) == (2000, 2000)
    assert peak < 4e6  # a square would be 16 MB
