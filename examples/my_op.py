"""Declares an op with a class kernel, and runs it in a graph."""

import opforge as of

My = (
    of.register_op("My")
    .attr("T: {int32, float}")
    .attr("op: int32 = 0")
    .input("msg: string")
    .input("a: T")
    .output("b: T")
    .doc("Prints `msg`, then adds 2 to `a` (op=0) or doubles it (op=1).")
)


@My.kernel(device="cpu", T=["int32", "float"])
class MyKernel(of.OpKernel):
    def __init__(self, ctx: of.KernelContext) -> None:
        self.op = ctx.attr("op")

    def compute(self, ctx: of.KernelContext) -> None:
        message, a = ctx.input(0), ctx.input(1)
        print(*message.flat)
        b = ctx.allocate_output(0, a.shape)
        b[...] = a + 2 if self.op == 0 else a * 2


def main() -> None:
    for op in (0, 1):
        with of.Graph() as graph:
            My(of.constant("my op!"), of.constant([3, 2]), op=op, name="my_ops_out")
        print(*of.Session(graph).run("my_ops_out"), sep=", ")


if __name__ == "__main__":
    main()
