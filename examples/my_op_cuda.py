"""An op with a CPU kernel, and a raw CUDA kernel that is templated on T. It needs a GPU."""

from pathlib import Path

import cupy
import numpy as np

import opforge as of

My = (
    of.register_op("My")
    .attr("T: {int32, float}")
    .attr("op: int = 0")
    .input("a: T[...]")
    .output("b: T[...]")
    .not_differentiable()
    .doc("Adds 2 (op=0) or doubles (op=1).")
)

INSTANCES = {"int32": "my<int>", "float32": "my<float>"}
SOURCE = Path(__file__).with_name("my_op.cu").read_text()
MODULE = cupy.RawModule(code=SOURCE, name_expressions=list(INSTANCES.values()))
THREADS, MAX_BLOCKS = 256, 4096


@My.kernel
def my(a, *, op):
    return a + 2 if op == 0 else a * 2


@My.kernel(device="cuda")
class MyCuda(of.OpKernel):
    def __init__(self, ctx):
        self.function = MODULE.get_function(INSTANCES[ctx.attr("T").name])
        self.op = np.int32(ctx.attr("op") != 0)  # a scalar's dtype must be the C parameter's

    def compute(self, ctx):
        a = cupy.asarray(ctx.input("a"), order="C")  # the kernel sees a pointer, and no strides
        b = ctx.allocate_output("b", a.shape)
        if a.size:  # CUDA refuses an empty grid
            blocks = min(-(-a.size // THREADS), MAX_BLOCKS)
            self.function((blocks,), (THREADS,), (a, b, np.int64(a.size), self.op))


if __name__ == "__main__":
    print(My(of.Tensor([3, 2]).to("cuda"), op=1))

    with of.Graph() as graph:
        x = of.placeholder("float32", shape=[None], name="x")
        with of.device("cuda"):
            y = My(x, name="on_gpu")
        with of.device("cpu"):
            z = My(y, op=1, name="on_cpu")
    session = of.Session(graph)
    print(session.explain(z))
    print(session.run(z, {x: [3, 2]}))

    print(of.check_op(My))  # among other things, that the two kernels agree
