"""Train the block under autocast, `torch.compile` and FSDP, on two ranks.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/transformer/in_torch.py
"""

import torch
import torch.distributed as dist
from block_ops import HEADS, RATE, STEPS, TARGET, WEIGHTS, RmsNorm, SwiGlu, X
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import mse_loss, scaled_dot_product_attention


class Block(torch.nn.Module):
    def __init__(self, norm, glu):
        super().__init__()
        self.norm, self.glu = norm, glu
        for name, start in WEIGHTS.items():
            self.register_parameter(name, torch.nn.Parameter(torch.tensor(start)))

    def forward(self, x):
        qkv = (self.norm(x, self.before) @ self.qkv).unflatten(-1, (3, HEADS, -1))
        heads = scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + heads.transpose(1, 2).flatten(2) @ self.out
        h = self.norm(x, self.after)
        # Autocast makes this product bfloat16, which RmsNorm does not take. So it is widened.
        return x + self.norm(self.glu(h @ self.gate, h @ self.up) @ self.down, self.last)


def train(mesh, norm=RmsNorm, glu=SwiGlu, backend="inductor"):
    block = Block(norm, glu)
    block.forward = torch.compile(block.forward, fullgraph=True, backend=backend)
    fully_shard(block, mesh=mesh, reshard_after_forward=True)
    optimizer = torch.optim.SGD(block.parameters(), lr=RATE)
    x, target = (torch.tensor(data).chunk(mesh.size())[mesh.get_rank()] for data in (X, TARGET))
    for _ in range(STEPS):
        with torch.autocast("cpu", torch.bfloat16):
            loss = mse_loss(block(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        dist.all_reduce(total := loss.detach())
        yield total.item() / mesh.size()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    losses = list(train(init_device_mesh("cpu", (dist.get_world_size(),))))
    if dist.get_rank() == 0:
        print(*(f"{loss:.3f}" for loss in losses))
    dist.destroy_process_group()
