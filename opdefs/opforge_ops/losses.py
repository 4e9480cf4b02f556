"""The cross entropy of a softmax, for each row of a batch of scores."""

from typing import Any

import opforge as of
from opforge_ops.library import FLOATS, declare, ops
from opforge_ops.precision import cast, widened
from opforge_ops.samples import distinct
from opforge_ops.sizes import sizes


def _dense_shapes(features: of.Shape, labels: of.Shape) -> tuple[of.Shape, of.Shape]:
    both = features.broadcast(labels)
    if both.rank is None:  # an input of unknown rank might still stretch an axis of size 1
        both = (labels if features.rank is None else features).broadcast([None, None])
    if both.rank not in (None, 2):
        raise ValueError(f"features and labels broadcast to {both}, which is not a matrix")
    return both.with_rank(2)[:1], both.with_rank(2)


SoftmaxCrossEntropyWithLogits = (
    declare("SoftmaxCrossEntropyWithLogits")
    .attr(f"T: {{{FLOATS}}}")
    .input("features: T")
    .input("labels: T")
    .output("loss: T[_]")
    .output("backprop: T[_, _]")
    .shape_fn(_dense_shapes)
    .saves("features", "labels")
    .sample(distinct(2, 3), [[0, 1, 0], [1, 0, 2]])
    .sample(distinct(2, 1), [0, 1, 0])
    .sample(distinct(0, 2), [[0, 1]])
    .doc("""The cross entropy of `softmax(features)` with the probabilities `labels`, for each row.

    The inputs broadcast to a matrix. `backprop` is `softmax(features) - labels`, which is the
    gradient of `loss` where a row of labels sums to 1.

    >>> loss, backprop = of.ops.softmax_cross_entropy_with_logits([[0.0, 1000.0]], [[0.25, 0.75]])
    >>> loss.data.tolist(), backprop.data.tolist()
    ([250.0], [[-0.25, 0.25]])
    """)
)


@SoftmaxCrossEntropyWithLogits.decomposition
def _dense(features: Any, labels: Any) -> tuple[Any, Any]:
    dtype, labels = of.dtype_of(features), widened(labels)
    logs = ops.log_softmax(widened(features) + ops.zeros_like(labels))
    return cast(ops.sum(labels * -logs, -1), dtype), cast(ops.exp(logs) - labels, dtype)


SparseSoftmaxCrossEntropyWithLogits = (
    declare("SparseSoftmaxCrossEntropyWithLogits")
    .attr(f"T: {{{FLOATS}}}")
    .attr("Tlabels: {int32, int64} = int64")
    .input("features: T[batch, classes]")
    .input("labels: Tlabels[batch]")
    .output("loss: T[batch]")
    .output("backprop: T[batch, classes]")
    .check(lambda features, labels: features[1] != 0 or "features needs at least one class")
    .saves("features", "labels")
    .sample(distinct(2, 3), [2, 0])
    .sample(distinct(0, 2), [])
    .doc("""SoftmaxCrossEntropyWithLogits, where a label is the index of the one true class.

    A label must be in range, and does not count from the end.

    >>> loss, backprop = of.ops.sparse_softmax_cross_entropy_with_logits([[0.0, 1000.0]], [0])
    >>> loss.data.tolist(), backprop.data.tolist()
    ([1000.0], [[-1.0, 1.0]])
    """)
)


@SparseSoftmaxCrossEntropyWithLogits.decomposition
def _sparse(features: Any, labels: Any) -> tuple[Any, Any]:
    dtype, logs = of.dtype_of(features), ops.log_softmax(widened(features))
    loss = -ops.gather_v2(logs, labels, 1, batch_dims=1)
    truth = ops.one_hot(labels, sizes(features)[1], 1, 0, T=of.dtype_of(logs))
    return cast(loss, dtype), cast(ops.exp(logs) - truth, dtype)
