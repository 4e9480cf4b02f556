"""A Tensor as an image: channels, rows and cols."""

import opforge as of

image = of.Tensor.zeros((3, 3, 3))
image.fill(range(27))
print(image.channels, image.rows, image.cols, image.at(1, 1, 2))

image.at(0).fill(1)  # a channel is a view
padded = image.pad((1, 1, 1, 1), 7)
padded.at(0).show()

print((image.flatten() * 2)[-3:])
