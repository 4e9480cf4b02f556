"""Each test here runs on a GPU where there is one, and everywhere on a stand-in for CuPy."""

import pytest

import cupy_stand_in


@pytest.fixture(scope="module")
def real_cupy():
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed; it is in the extra `cuda`")
    if not cupy.is_available():
        pytest.skip("CuPy finds no GPU")
    return cupy


@pytest.fixture(scope="module", params=["gpu", "stand-in"])
def cupy(request):
    if request.param == "gpu":
        yield request.getfixturevalue("real_cupy")
    else:
        with cupy_stand_in.installed() as stand_in:
            yield stand_in
