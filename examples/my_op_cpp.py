"""The op of my_op.py in C++. Its message is an attr, since C++ gets no tensors of strings."""

import opforge as of

My = (
    of.register_op("My")
    .attr("T: {int32, float}")
    .attr("msg: string")
    .attr("op: int32 = 0")
    .input("a: T[...]")
    .output("b: T[...]")
    .doc("Prints `msg`, then adds 2 to `a` (op=0) or doubles it (op=1).")
)
My.kernel(of.cpp("my_op.cc", "my"))

if __name__ == "__main__":
    for op in (0, 1):
        print(*My([3, 2], "my op!", op).tolist(), sep=", ", flush=True)
