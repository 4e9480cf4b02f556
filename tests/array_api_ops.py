"""Ops with array API kernels, which light tests and those of every bridge share."""

from declaring import declare


def rms_formula(x, w, *, eps, xp):
    return x * w / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + eps)


def bare_rms_norm():
    return declare(
        name="RmsNorm",
        attrs=["T: {bfloat16, float, double}", "eps: float > 0 = 1e-6"],
        inputs=["x: T[..., d]", "w: T[d]"],
        outputs=["y: T[..., d]"],
    ).batched()


def rms_norm():
    op = bare_rms_norm()
    op.kernel(rms_formula, library="array_api")
    return op


def bare_pointwise(*attrs, name="My", types="{float, double}"):
    return declare(
        name=name, attrs=[f"T: {types}", *attrs], inputs=["x: T[...]"], outputs=["y: T[...]"]
    )


def pointwise(kernel, *attrs, **options):
    op = bare_pointwise(*attrs, **options)
    op.kernel(kernel, library="array_api")
    return op


def cube_with_rule(kind):
    """Its gradient is 7 * x, which no framework would find by itself."""
    op = bare_pointwise(name="Cube").surrogate_gradient()
    op.kernel(lambda x: x * x * x, library="array_api")
    if kind == "ops":
        op.gradient(lambda ctx, dy: dy * ctx.inputs[0] * 7)
    else:
        op.gradient_kernel(lambda ctx, dy: dy * ctx.inputs[0] * 7, library=kind)
    return op
