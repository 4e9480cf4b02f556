"""StridedSlice with random bounds and masks, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_comparison import both_refuse, compare, random_array


def random_call(rng):
    shape = rng.choice([0, 1, 2, 3, 4], rng.integers(5), p=[0.05, 0.15, 0.2, 0.3, 0.3])
    count, index_type = rng.integers(len(shape) + 2), rng.choice(["int32", "int64"])
    begin, end = rng.integers(-4, 5, (2, count)).astype(index_type)
    strides = rng.choice([1, 1, 1, 2, 3, -1, -2], count).astype(index_type)
    chances = {"begin": 0.4, "end": 0.4, "ellipsis": 0.15, "new_axis": 0.2, "shrink_axis": 0.2}
    masks = {  # with one bit more than there are parts, which must be ignored
        f"{name}_mask": sum(1 << bit for bit in range(count + 1) if rng.random() < chance)
        for name, chance in chances.items()
    }
    return (random_array(rng, shape), begin, end, strides), masks


@pytest.mark.parametrize("seed", range(200))
def test_random_masks(seed):
    inputs, masks = random_call(np.random.default_rng(seed))
    x, begin, end, strides = map(tf.constant, inputs)
    try:
        tf.raw_ops.StridedSlice(input=x, begin=begin, end=end, strides=strides, **masks)
    except tf.errors.OpError:
        both_refuse("StridedSlice", *inputs, **masks)
    else:
        compare("StridedSlice", *inputs, **masks)
