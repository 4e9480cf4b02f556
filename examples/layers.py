"""Parameters in an Operator, computation in a Layer."""

import opforge as of

batch = [of.Tensor([0.25, 0.75, 1.5]), of.Tensor([-1.0, 2.0])]

operator = of.Operator("ThresholdRelu", thresh=0.5)
layer = of.create_layer(operator)
print(layer.forward(batch))

operator.thresh = 1.0
print(layer.forward(batch))


class Scale(of.OpKernel):
    def __init__(self, ctx: of.KernelContext) -> None:
        self.factor = ctx.attr("factor")

    def compute(self, ctx: of.KernelContext) -> None:
        ctx.set_output(0, ctx.input(0) * self.factor)


print(of.Layer(Scale, factor=2.0).forward(batch))  # no op is registered for this one
