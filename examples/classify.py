"""Builds ResNet-18 from the standard ops, and names what is in a photo.

    pip install huggingface_hub safetensors scikit-image
    python examples/classify.py [PHOTO]

The first run downloads 47 MB of weights. With no photo, it looks at scikit-image's cat.
"""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import opforge as of

Weights = dict[str, NDArray[np.float32]]

SIDE = 224


def load_weights() -> Weights:
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def load_labels() -> dict[str, str]:
    """ImageNet's class names, which the repository of the weights does not hold."""
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    return json.loads(config.read_bytes())["id2label"]


def resnet18(weights: Weights) -> of.Graph:
    """A graph from `images`, in NHWC, to `logits` and `probabilities`."""

    def convolve(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        """A convolution, with the batch norm that follows it folded into its filter and bias."""
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        # PyTorch orders a filter's axes as [out, in, height, width].
        filter = np.ascontiguousarray(weights[f"{conv}.weight"].transpose(2, 3, 1, 0)) * gain
        x = of.ops.conv2d(x, filter, **window(len(filter), stride), name=conv)
        return of.ops.bias_add(x, bias)

    def residual_block(x: Any, name: str, stride: int) -> Any:
        y = of.ops.relu(convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return of.ops.relu(x + y)

    with of.Graph() as graph:
        x = of.placeholder("float32", shape=[None, SIDE, SIDE, 3], name="images")
        x = of.ops.relu(convolve(x, "conv1", "bn1", stride=2))
        x = of.ops.max_pool(x, ksize=[1, 3, 3, 1], **window(3, stride=2))
        for layer, stride in enumerate([1, 2, 2, 2], start=1):
            x = residual_block(x, f"layer{layer}.0", stride)
            x = residual_block(x, f"layer{layer}.1", stride=1)
        x = of.ops.mat_mul(of.ops.mean(x, [1, 2]), weights["fc.weight"], transpose_b=True)
        logits = of.ops.bias_add(x, weights["fc.bias"], name="logits")
        of.ops.softmax(logits, name="probabilities")
    return graph


def window(size: int, stride: int) -> dict[str, Any]:
    """PyTorch pads both ends alike, which `SAME` does not do when it strides."""
    paddings = [0, 0, *[size // 2] * 4, 0, 0]
    return {"strides": [1, stride, stride, 1], "padding": "EXPLICIT", "explicit_paddings": paddings}


def prepare(photo: Image.Image) -> NDArray[np.float32]:
    """A batch of one, cropped and scaled as the network's config asks."""
    square = ImageOps.fit(photo.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = np.asarray(square) / 255
    return np.float32([(pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]])


def cat() -> Image.Image:
    return Image.fromarray(skimage.data.chelsea())


@click.command(help="Print the five likeliest ImageNet classes for PHOTO.")
@click.argument("photo", type=click.Path(exists=True, dir_okay=False), required=False)
def main(photo: str | None) -> None:
    try:
        images = prepare(ImageOps.exif_transpose(Image.open(photo)) if photo else cat())
    except OSError as error:
        raise click.BadParameter(str(error), param_hint="PHOTO") from error
    (probabilities,) = of.Session(resnet18(load_weights())).run("probabilities", {"images": images})
    labels = load_labels()
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
