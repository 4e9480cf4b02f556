"""Train the block under `jax.jit`, with the batch sharded over a mesh of two devices."""

import jax
import jax.numpy as jnp
from block_ops import HEADS, RATE, STEPS, TARGET, WEIGHTS, RmsNorm, SwiGlu, X
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def block(weights, x, norm, glu):
    qkv = (norm(x, weights["before"]) @ weights["qkv"]).reshape(*x.shape[:2], 3, HEADS, -1)
    heads = jax.nn.dot_product_attention(*jnp.moveaxis(qkv, 2, 0), is_causal=True)
    x = x + heads.reshape(x.shape) @ weights["out"]
    h = norm(x, weights["after"])
    return x + norm(glu(h @ weights["gate"], h @ weights["up"]) @ weights["down"], weights["last"])


def train(norm=RmsNorm, glu=SwiGlu):
    @jax.jit
    @jax.value_and_grad
    def loss_and_gradients(weights, x, target):
        return jnp.mean((block(weights, x, norm, glu) - target) ** 2)

    mesh = Mesh(jax.devices()[:2], ["batch"])
    weights = jax.device_put(WEIGHTS, NamedSharding(mesh, PartitionSpec()))
    x, target = jax.device_put((X, TARGET), NamedSharding(mesh, PartitionSpec("batch")))
    for _ in range(STEPS):
        loss, gradients = loss_and_gradients(weights, x, target)
        weights = jax.tree.map(lambda value, slope: value - RATE * slope, weights, gradients)
        yield float(loss)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    print(*(f"{loss:.3f}" for loss in train()))
