import opforge as of

registry = of.Registry()


def declare(name, attrs, inputs, outputs):
    op = of.register_op(name, registry=registry)
    for add, specs in ((op.attr, attrs), (op.input, inputs), (op.output, outputs)):
        for spec in specs:
            add(spec)
    return op


def cpp(function, mark=1):
    return of.cpp("kernels.cc", function, flags=[f"-DMARK={mark}"])


Affine = declare(
    "Affine",
    ["T: {half, bfloat16, float}"],
    ["x: T[..., d]", "scale: T[d]?", "shift: T[d]?"],
    ["y: T[..., d]", "count: int64[]"],
)
Affine.residual("kept: T[..., d]").saves("x", "scale")
Affine.kernel(cpp("affine"))
Affine.kernel(lambda x, scale, shift: (x, 0, x), label="other")
Affine.gradient_kernel(cpp("affine_grad"))

Repeat = declare(
    "Repeat",
    ["T: {half, float}", "U: {float, int32} = float", "times: int >= 1 = 2"],
    ["x: T[m, n]"],
    ["y: U[m, n * times]"],
)
Repeat.kernel(cpp("repeat"), T="float32")

Echo = declare(
    "Echo",
    [
        *("i: int = 7", "f: float = 0.1", "b: bool = true", "s: string = '\"\\\\??/\\0'"),
        *("ints: list(int) = [5]", "floats: list(float) = [0.3]", "maybe: float = None"),
    ],
    ["x: float"],
    ["y: double[16]"],
)
Echo.kernel(cpp("echo"))

One, Two = (declare(name, [], ["x: float"], ["y: float[2]"]) for name in ("One", "Two"))
One.kernel(cpp("marked", 1))
Two.kernel(cpp("marked", 2))
