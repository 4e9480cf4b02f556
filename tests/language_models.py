"""A small GPT-2 with a KV cache, exported as such models usually are; and MiniLM in float16."""

import math
import warnings

import numpy as np
import onnx
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import pretrained

WORDS, POSITIONS, WIDTH, HEADS = 100, 4096, 32, 4
INPUTS = "input_ids", "attention_mask", "past_keys", "past_values"
OUTPUTS = "logits", "keys", "values"


class Dense(nn.Linear):
    def forward(self, x):
        rows = super().forward(x.view(-1, x.size(-1)))
        return rows.view(*x.size()[:-1], self.out_features)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(3))
        self.to_heads, self.from_heads = Dense(WIDTH, 3 * WIDTH), Dense(WIDTH, WIDTH)
        self.widen, self.narrow = Dense(WIDTH, 4 * WIDTH), Dense(4 * WIDTH, WIDTH)

    def forward(self, tokens, mask, past_keys, past_values):
        (batch, length), past = tokens.shape, past_keys.size(2)
        places = torch.arange(past, past + length)
        x = self.words(tokens) + self.positions(places.unsqueeze(0))

        parts = self.to_heads(self.norms[0](x)).split(WIDTH, dim=2)
        queries, keys, values = (y.view(batch, length, HEADS, -1).transpose(1, 2) for y in parts)
        keys, values = torch.cat([past_keys, keys], 2), torch.cat([past_values, values], 2)
        is_seen = torch.arange(keys.size(2)) <= places.unsqueeze(1)
        is_seen = is_seen.expand(batch, 1, -1, -1) & mask[:, None, None, : keys.size(2)].bool()
        scores = queries @ keys.transpose(2, 3) / math.sqrt(WIDTH // HEADS)
        scores = scores + torch.where(is_seen, 0.0, torch.finfo(scores.dtype).min)
        heads = scores.softmax(-1) @ values
        x = x + self.from_heads(heads.transpose(1, 2).reshape(batch, length, WIDTH))

        y = self.widen(self.norms[1](x))
        y = 0.5 * y * (1 + torch.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y.pow(3))))
        x = x + self.narrow(y)
        return self.norms[2](x) @ self.words.weight.T, keys, values


def feeds(batch, length, past):
    random = np.random.default_rng(past)
    cache = random.standard_normal((2, batch, HEADS, past, WIDTH // HEADS), np.float32)
    tokens = random.integers(WORDS, size=(batch, length))
    mask = np.ones((batch, past + length), np.int64)
    return dict(zip(INPUTS, (tokens, mask, *cache), strict=True))


def export_decoder(path, dynamo):
    """With any batch size, any number of new tokens and any length of the cache."""
    torch.manual_seed(0)
    example = tuple(map(torch.from_numpy, feeds(2, 3, 5).values()))
    axes = [{0: "batch", 1: "length"}, {0: "batch", 1: "total"}, *[{0: "batch", 2: "past"}] * 2]
    options = {"input_names": INPUTS, "output_names": OUTPUTS, "dynamo": dynamo, "verbose": False}
    if dynamo:
        options["dynamic_shapes"] = axes
    else:
        options["dynamic_axes"] = dict(zip(INPUTS, axes, strict=True))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Decoder().eval(), example, path, **options)
    return path


def minilm_in_float16(path):
    """Its output stays float32."""
    with warnings.catch_warnings(action="ignore"):
        model = convert_float_to_float16(onnx.load(pretrained.minilm()), keep_io_types=True)
    onnx.save(model, path)
    return path
