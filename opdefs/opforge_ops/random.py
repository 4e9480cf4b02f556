"""Random numbers.

With both seeds 0 the numbers cannot be foreseen. Otherwise the seeds choose a sequence of results,
and each run takes the next. A node starts its sequence again in each Session.
"""

import opforge as of
from opforge_ops.library import FLOATS, declare
from opforge_ops.shape_rules import Constant, not_negative, of_rank


def _random(name: str) -> of.Op:
    return (
        declare(name)
        .attr("seed: int = 0", doc="If either seed is not 0, a new Session repeats the results.")
        .attr("seed2: int = 0")
        .stateful()
    )


def _given_shape(shape: of.Shape, *bounds: of.Shape, shape_value: Constant) -> of.Shape:
    if shape_value is None:
        return of_rank(shape[0])
    return of.Shape(not_negative("shape", shape_value))


def _random_floats(name: str) -> of.Op:
    return (
        _random(name)
        .attr(f"dtype: {{{FLOATS}}}")
        .attr("T: {int32, int64}")
        .input("shape: T[_]")
        .output("output: dtype")
        .shape_fn(_given_shape)
        .not_differentiable()
        .saves()
        .sample([2, 3], dtype="float32")
        .sample([], dtype="float64", seed=-1, seed2=7)
        .sample([0, 2], dtype="float16")
    )


RandomUniform = _random_floats("RandomUniform").doc(
    """Random floats, spread evenly from 0 up to but not including 1.

    >>> x = of.ops.random_uniform([1000], "float32").data
    >>> bool(0 <= x.min() and x.max() < 1)
    True
    """
)

RandomStandardNormal = _random_floats("RandomStandardNormal").doc(
    """Random floats from the normal distribution with mean 0 and standard deviation 1.

    >>> round(of.ops.random_standard_normal([1000], "float32").data.std())
    1
    """
)

RandomUniformInt = (
    _random("RandomUniformInt")
    .attr("Tout: {int32, int64}")
    .attr("T: {int32, int64}")
    .input("shape: T[_]")
    .input("minval: Tout[]")
    .input("maxval: Tout[]")
    .output("output: Tout")
    .shape_fn(_given_shape)
    .not_differentiable()
    .saves()
    .sample([2, 3], -2, 5)
    .sample([], 0, 1, seed=3)
    .sample([0], 4, 4)
    .doc("""Random integers, spread evenly from `minval` up to but not including `maxval`.

    >>> sorted(set(of.ops.random_uniform_int([1000], 1, 7).data.tolist()))
    [1, 2, 3, 4, 5, 6]
    """)
)


def _samples_shape(
    logits: of.Shape, num_samples: of.Shape, *, num_samples_value: Constant
) -> of.Shape:
    if logits[1] == 0:
        raise ValueError(f"logits has shape {logits}, so there is no class to choose")
    count = None if num_samples_value is None else not_negative("num_samples", num_samples_value)
    return of.Shape([logits[0], count])


Multinomial = (
    _random("Multinomial")
    .attr(f"T: {{{FLOATS}}}")
    .attr("output_dtype: {int32, int64} = int64")
    .input("logits: T[_, _]")
    .input("num_samples: int32[]")
    .output("output: output_dtype[_, _]")
    .shape_fn(_samples_shape)
    .not_differentiable()
    .saves()
    .sample([[0, 1, 2], [5, -1, 0]], 4)
    .sample([[1]], 0, seed=1, output_dtype="int32")
    .doc("""Draws `num_samples` classes for each row, with the probabilities `softmax(logits)`.

    A class whose logit is not finite is never drawn. A row with no other is an error.

    >>> of.ops.multinomial([[-np.inf, 0.0]], 3)
    Tensor([[1, 1, 1]], dtype=int64)
    """)
)
