import copy
import pickle

import numpy as np
import pytest

import opforge as of
from declaring import raises
from opforge import Tensor

DTYPES = "bool uint8 int8 int16 int32 int64 uint64 half bfloat16 float double complex64"


@pytest.fixture
def image():
    tensor = Tensor.zeros((3, 3, 3))
    tensor.fill(range(27))
    return tensor


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1, 2], "int32"),
        ([1, 2.5], "float32"),
        (True, "bool"),
        (["a", b"b"], "string"),
        (1j, "complex64"),
        (np.zeros(2), "float64"),
        (np.array(["a"]), "string"),
        ([np.uint8([1]), np.uint8([2])], "uint8"),
    ],
)
def test_the_dtype_follows_the_data(data, dtype):
    assert Tensor(data).dtype == dtype


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        ([1.5], "int32", "not a whole number"),
        ([256], "uint8", "its range is 0 to 255"),
        ([2**31], None, "does not fit int32"),
        ([1e39], None, "out of range"),
        ([[1], [2, 3]], None, "not rectangular"),
        ([1, "a"], None, "cannot share a dtype"),
        ([None], None, "not a number or a string"),
        (np.ma.masked_array([1], [True]), None, "mask"),
    ],
)
def test_data_that_would_be_lost_is_refused(data, dtype, message):
    with raises(of.ValidationError, message):
        Tensor(data, dtype)


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_every_dtype_fills_pads_and_pickles(dtype):
    tensor = pickle.loads(pickle.dumps(Tensor.ones((1, 2), dtype).pad((0, 0, 1, 0))))
    assert (tensor.dtype, tensor.tolist()) == (dtype, [[0, 1, 1]])
    tensor.randomize(1)
    assert tensor.dtype == dtype


def test_the_empty_tensor():
    assert (Tensor().empty, Tensor().size, Tensor.zeros(()).empty) == (True, 0, False)


def test_positions_are_row_major(image):
    assert (image.at(1, 1, 2), image.index(14), image.flatten()[14].item()) == (14, 14, 14)


def test_a_channel_is_a_writable_view(image):
    image.at(2).fill(-1)
    image.at(0)[1, 2] = -2
    image[1, 0, 0] = -3
    assert (image.at(2, 0, 0), image.at(0, 1, 2), image.at(1, 0, 0)) == (-1, -2, -3)


@pytest.mark.parametrize("position", [(3,), (-1,), (0, 3, 0), (0, 0, -1)])
def test_at_checks_bounds(image, position):
    with raises(IndexError, "must be >= 0 and < 3"):
        image.at(*position)


@pytest.mark.parametrize(
    ("shape", "expected"), [((), (1, 1, 1)), ((4,), (1, 1, 4)), ((2, 4), (1, 2, 4))]
)
def test_missing_axes_count_as_one(shape, expected):
    tensor = Tensor.zeros(shape)
    tensor.at(0).fill(5)
    assert (tensor.channels, tensor.rows, tensor.cols) == expected
    assert tensor.index(0) == 5


def test_image_axes_need_rank_three_or_less():
    tensor = Tensor.zeros((1, 1, 1, 1))
    for use in (lambda: tensor.channels, lambda: tensor.cols, lambda: tensor.at(0)):
        with raises(of.ValidationError, "rank 3 or less"):
            use()


def test_pad():
    padded = Tensor.ones((3, 3, 3)).pad((1, 1, 1, 1), 7)
    expected = np.pad(np.ones((3, 3, 3)), [(0, 0), (1, 1), (1, 1)], constant_values=7)
    np.testing.assert_array_equal(padded, expected)
    assert Tensor([[1]]).pad((1, 0, 0, 2)).tolist() == [[0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    "make",
    [Tensor, Tensor.copy, Tensor.flatten, lambda t: t.reshape(-1, 9), copy.copy, copy.deepcopy],
)
def test_new_tensors_share_nothing(image, make):
    assert not np.shares_memory(make(image).data, image.data)


def test_a_refused_write_changes_nothing(image):
    for write in (lambda: image.fill([1, 2]), lambda: image.set_data(np.zeros((9, 3)))):
        with raises(of.ValidationError):
            write()
    assert image.flatten().tolist() == list(range(27))


def test_seeds_repeat():
    assert Tensor.randn(4, seed=1).tolist() == Tensor.randn(4, seed=1).tolist()
    assert Tensor.randn(4, seed=1).tolist() != Tensor.randn(4, seed=2).tolist()


def test_numpy_and_dlpack_see_the_same_memory(image):
    for view in (np.asarray(image), np.from_dlpack(image), Tensor.from_dlpack(image).data):
        assert np.shares_memory(view, image.data)


def test_operators_call_ops():
    x = Tensor([4.0, 2.0])
    assert ((1 - x) * x / 2 + -x).tolist() == [-10, -3]
    assert isinstance(np.float32([1, 1]) + x, Tensor)
    assert (Tensor([250], "uint8") + 10).tolist() == [4]
    with raises(of.ValidationError, "never cast silently"):
        x + np.zeros(2)


def test_in_place_operators_write_through_views(image):
    channel = image.at(0)
    channel += 100
    assert image.at(0, 0, 1) == 101


def test_repr_and_show(capsys):
    assert repr(Tensor([[1, 2], [3, 4]])) == "Tensor([[1, 2],\n        [3, 4]], dtype=int32)"
    assert repr(Tensor()) == "Tensor([], shape=(0,), dtype=float32)"
    Tensor([[[1]], [[2]]]).show()
    assert capsys.readouterr().out == "Channel 0:\n[[1]]\nChannel 1:\n[[2]]\n"


def test_a_list_of_numpy_scalars_keeps_their_dtype():
    assert Tensor([np.float64(16777217)]).item() == 16777217
    assert Tensor(list(np.uint8([1, 2]))).dtype == "uint8"


def test_numpy_works_on_tensors_also_in_place():
    array = alias = np.zeros(2, np.float32)
    array += Tensor([1.0, 2.0])
    assert alias.tolist() == np.abs(Tensor([-1, 2])).tolist() == [1, 2]


def test_equality_membership_and_use_as_an_index():
    assert (Tensor([0.1, 0.2]) == [0.1, 0.3]).tolist() == [True, False]
    assert (np.int64([1]) == Tensor([1])).tolist() == [True]
    assert 2 in Tensor([[1, 2], [3, 4]])
    assert Tensor([5, 6])[: Tensor(1)].tolist() == [5]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t: t == Tensor([1, 2]),
        lambda t: t[::0],
        lambda t: t[1.5:],
        lambda t: t.randomize(-1),
        lambda t: t.pad((0, 0, 0, 1), list(range(36))),
        lambda t: Tensor.from_dlpack([1]),
        lambda t: Tensor.from_dlpack(np.broadcast_to(t, t.shape)).fill(0),
    ],
)
def test_misuse_gives_our_own_error(image, misuse):
    with raises(of.ValidationError):
        misuse(image)
