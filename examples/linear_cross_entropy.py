"""A linear layer fused with its cross-entropy loss, so that backward does not keep the logits."""

import numpy as np

import opforge as of

LinearCrossEntropy = (
    of.register_op("LinearCrossEntropy")
    .attr("T: {float, double}")
    .attr("ignore: int = None", doc="A class that adds nothing to the loss.")
    .input("h: T[n, d]")
    .input("w: T[v, d]")
    .input("bias: T[v]?")
    .input("target: int64[n]")
    .output("loss: T[n]")
    .residual("lse: T[n]", doc="The log of the sum of the exponentials of each row's logits.")
    .saves("h", "w", "bias", "target")
    .doc("The cross-entropy of each row of the logits `h @ w.T + bias` with its target class.")
)


def logits_of(h, w, bias):
    return h @ w.T if bias is None else h @ w.T + bias


def counted_rows(target, ignore):
    return np.flatnonzero(target != ignore)


@LinearCrossEntropy.kernel
def linear_cross_entropy(h, w, bias, target, *, ignore):
    logits, rows = logits_of(h, w, bias), counted_rows(target, ignore)
    if np.any((target[rows] < 0) | (target[rows] >= len(w))):
        raise ValueError(f"each target must be from 0 to {len(w) - 1}, or be `ignore`")
    lse = np.logaddexp.reduce(logits, axis=1)
    loss = np.zeros_like(lse)
    loss[rows] = lse[rows] - logits[rows, target[rows]]
    return loss, lse


@LinearCrossEntropy.gradient_kernel
def linear_cross_entropy_grad(ctx, d_loss, *, ignore):
    (h, w, bias, target), (lse,) = ctx.inputs, ctx.residuals
    rows = counted_rows(target, ignore)
    d_logits = np.exp(logits_of(h[rows], w, bias) - lse[rows, None])  # the softmax
    d_logits[np.arange(len(rows)), target[rows]] -= 1
    d_logits *= d_loss[rows, None]
    dh = np.zeros_like(h)
    dh[rows] = d_logits @ w
    return dh, d_logits.T @ h[rows], None if bias is None else d_logits.sum(axis=0), None


H, W = np.array([[1.0, 0.0], [0.5, 2.0]]), np.array([[1.0, -1.0], [0.0, 1.0], [2.0, 0.5]])
LinearCrossEntropy.sample(H, W, np.array([0.5, 0.0, -1.0]), np.array([2, 0]))
LinearCrossEntropy.sample(H, W, None, np.array([1, 2]), ignore=2)

if __name__ == "__main__":
    print(LinearCrossEntropy(H, W, target=np.array([1, -100]), ignore=-100).round(4))
    print(of.check_op(LinearCrossEntropy))
