"""Random graphs, rich in what the passes look for and in what must stop them."""

import contextlib
import math

import numpy as np

import opforge as of

ops = of.ops
TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


class RandomGraph:
    """Values have four axes and stay near 1. Nodes of two users' ops write to `log` as they run."""

    def __init__(self, seed, steps=14):
        self.rng = np.random.default_rng(seed)
        self.dtype = "float32" if seed % 4 == 0 else "float64"
        self.log = []
        self._spies = [self._spy_op(is_stateful) for is_stateful in (False, True)]
        moves = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("_add_")]
        with of.Graph() as self.graph:
            x = of.placeholder(self.dtype, [self.pick(None, None, 2), 8, 8, 8])
            self.values = [x]
            for _ in range(steps):
                source = self.values[-1] if self.chance(0.8) else self.pick(*self.values)
                awaited = [self.pick(*self.graph.nodes)] if self.chance(0.1) else []
                with of.control_dependencies(awaited) if awaited else contextlib.nullcontext():
                    self.values.append(self.pick(*moves)(source))
        made = [value for node in self.graph.nodes[1:] for value in node.outputs[:1]]
        self.fetches = [self.values[-1], *(self.pick(*made) for _ in range(self.pick(0, 0, 3)))]
        self.targets = [self.pick(*self.graph.nodes) for _ in range(self.pick(0, 0, 2))]
        self.feeds = {x: self.array(2, 8, 8, 8)}
        # Any value may be fed. Its own data is sure to be valid, and twice that is sure to show.
        floats = [value for value in made if value.dtype == self.dtype]
        for value in [self.pick(*floats) for _ in range(self.pick(0, 0, 2))]:
            self.feeds[value] = 2 * of.Session(self.graph, optimise=False).run(value, self.feeds)

    def run(self, session):
        self.log.clear()
        return session.run(self.fetches, self.feeds, self.targets), list(self.log)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def array(self, *shape, gain=1.0):
        return (self.rng.normal(size=shape) * gain).astype(self.dtype)

    def weights(self, *shape, gain=1.0):
        constant = of.constant(self.array(*shape, gain=gain))
        return self.pick(lambda x: x, ops.identity, ops.neg)(constant)

    def _spy_op(self, is_stateful):
        op = of.register_op("Spy", registry=of.Registry()).attr("T: type").attr("tag: int")
        op.input("x: T[...]").output("y: T[...]")
        if is_stateful:
            op.stateful()

        @op.kernel
        def spy(x, *, tag):
            self.log.append(tag)
            return x

        return op

    def _add_spy(self, x):
        op, tag = self.pick(*self._spies), len(self.values)
        return op(x, tag=tag) + op(x, tag=tag) if self.chance(0.5) else op(x, tag=tag)

    def _add_convolution(self, x):
        taps, channels = self.pick(1, 3), x.shape[3]
        if self.chance(0.3):
            x = ops.pad(x, [[0, 0], [self.pick(0, 1), 1], [1, self.pick(0, 2)], [0, 0]])
        attrs = {"strides": [1] * 4, "padding": self.pick("SAME", "VALID", "EXPLICIT")}
        if min(x.shape[1:3]) < taps:
            attrs["padding"] = "SAME"
        is_nchw = self.chance(0.4)
        if attrs["padding"] == "EXPLICIT":
            attrs["explicit_paddings"] = [0] * (4 if is_nchw else 2) + [1, 0, 2, 1]
            attrs["explicit_paddings"] += [] if is_nchw else [0, 0]
        if self.chance(0.3):
            op, filter = (
                ops.depthwise_conv2d_native,
                self.weights(taps, taps, channels, 1, gain=0.4),
            )
        else:
            gain = 1 / taps / math.sqrt(channels)
            op, filter = ops.conv2d, self.weights(taps, taps, channels, 8, gain=gain)
        if not is_nchw:
            return self._finish(op(x, filter, **attrs))
        y = op(ops.transpose(x, TO_NCHW), filter, data_format="NCHW", **attrs)
        y = ops.bias_add(y, self.weights(y.shape[1]), data_format="NCHW")
        return self._finish(ops.transpose(ops.relu(y) if self.chance(0.5) else y, TO_NHWC))

    def _add_mat_mul(self, x):
        size, is_transposed = x.shape[3], self.chance(0.3)
        weights = self.weights(*((8, size) if is_transposed else (size, 8)), gain=size**-0.5)
        return self._finish(ops.batch_mat_mul_v2(x, weights, adj_y=is_transposed))

    def _finish(self, y):
        for _ in range(self.pick(0, 1, 2, 3)):
            y = self.pick(self._add_affine, self._add_affine, self._add_binary)(y)
        return self._add_activation(y) if self.chance(0.6) else y

    def _add_affine(self, x):
        size = x.shape[3]
        vector = self.weights(*self.pick([size], [1, 1, size], [], [1], [x.shape[2], 1]))
        if self.chance(0.2) and self.dtype == "float32":
            moments = *(self.array(size) for _ in range(3)), 1 + self.array(size) ** 2
            return ops.fused_batch_norm_v3(x, *moments, is_training=self.chance(0.2))[0]
        return self.pick(
            lambda: x + vector,
            lambda: x - vector,
            lambda: vector - x,
            lambda: vector * x,
            lambda: x / (1 + vector * vector),
            lambda: ops.bias_add(x, self.weights(size)),
        )()

    def _add_activation(self, x):
        return self.pick(
            *(ops.relu, ops.relu6, ops.tanh, ops.sigmoid, ops.elu, ops.leaky_relu, ops.softplus),
            lambda x: x * ops.sigmoid(x),
            lambda x: ops.minimum(ops.maximum(x, 0), self.pick(6, 1)),
            lambda x: x * (ops.erf(x / math.sqrt(2)) + 1) * self.pick(0.5, 0.5, 0.25),
            lambda x: ops.sqrt(x**2 + 1),
        )(x)

    def _add_binary(self, x):
        alike = [value for value in self.values if value.shape[1:] == x.shape[1:]]
        other = self.pick(*alike, ops.mean(x, [self.pick(1, 2, 3)], keep_dims=True))
        op = self.pick(ops.add_v2, ops.add_v2, ops.add, ops.sub, ops.maximum)
        return op(x, other) if self.chance(0.5) else op(other, x)

    def _add_duplicates(self, x):
        return ops.tanh(x + 1) * ops.tanh(self.pick(1, 1, 2) + ops.stop_gradient(x))

    def _add_layer_norm(self, x):
        axis = self.pick(-1, -1, 3, 2)
        centred = x - ops.mean(x, [axis], keep_dims=True)
        spread = ops.mean(ops.square(centred), [axis], keep_dims=True) + 0.5
        y = centred / ops.sqrt(spread) if self.chance(0.5) else ops.rsqrt(spread) * centred
        return self._finish(y)

    def _add_attention(self, x):
        scores = x @ ops.transpose(ops.tanh(x), [0, 1, 3, 2]) / 4
        if self.chance(0.5):
            scores += self.weights(x.shape[2])
        return ops.softmax(scores) @ x

    def _add_on_nchw(self, x):
        y = ops.transpose(x, self.pick(TO_NCHW, TO_NCHW, [0, 2, 1, 3]))
        y = self.pick(
            lambda: ops.relu(y) * self.weights(y.shape[1], 1, 1),
            lambda: y + ops.mean(y, self.pick([2, 3], [1], [-1]), keep_dims=True),
            lambda: ops.pad(y, [[0, 0], [0, 0], [0, 1], [2, 0]]),
            lambda: ops.concat_v2([y, -y], self.pick(1, -1)) if y.shape[1:].size < 600 else y,
            lambda: ops.max_pool(y, [1, 1, 2, 3], [1] * 4, "SAME", data_format="NCHW"),
            lambda: ops.expand_dims(ops.max(y, self.pick(1, 2, 3)), 1),
        )()
        return ops.transpose(y, TO_NHWC)

    def _add_reshape(self, x):
        _, height, width, channels = x.shape
        sizes = [width, height, channels]
        wanted = ops.pack([ops.shape(x)[0], *sizes[:2], ops.shape(x)[3]])
        return ops.ensure_shape(ops.reshape(x, wanted), [None, *sizes])
