"""Kernels that draw random numbers."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_kernels.numpy.quiet import QUIET
from opforge_ops import random


class Drawing(of.OpKernel):
    """Each run has a generator of its own.

    So threads need no lock, and without a seed a forked process does not repeat its parent.
    """

    def __init__(self, ctx: of.KernelContext) -> None:
        high, low = (ctx.attr(name) % 2**64 for name in ("seed", "seed2"))
        self._entropy = high << 64 | low or None
        self._runs = itertools.count()

    def compute(self, ctx: of.KernelContext) -> None:
        seeds = np.random.SeedSequence(self._entropy, spawn_key=[next(self._runs)])
        ctx.set_output(0, QUIET.copy().run(self.draw, np.random.default_rng(seeds), ctx))

    @abstractmethod
    def draw(self, generator: np.random.Generator, ctx: of.KernelContext) -> Array: ...


def _drawn_type(dtype: of.DType) -> Any:
    return np.float64 if dtype == "float64" else np.float32


@random.RandomUniform.kernel(priority=BASELINE)
class Uniform(Drawing):
    def draw(self, generator: np.random.Generator, ctx: of.KernelContext) -> Array:
        dtype = ctx.attr("dtype")
        x: Array = generator.random(ctx.input("shape").tolist(), _drawn_type(dtype))
        if x.dtype == dtype.numpy:
            return x
        steps = 2 ** (dtype.limits.nmant + 1)  # rounding to the nearest could give 1
        return np.asarray(np.floor(x * steps) / steps, dtype.numpy)


@random.RandomStandardNormal.kernel(priority=BASELINE)
class Normal(Drawing):
    def draw(self, generator: np.random.Generator, ctx: of.KernelContext) -> Array:
        dtype = ctx.attr("dtype")
        x = generator.standard_normal(ctx.input("shape").tolist(), _drawn_type(dtype))
        return np.asarray(x, dtype.numpy)


@random.RandomUniformInt.kernel(priority=BASELINE)
class UniformInt(Drawing):
    def draw(self, generator: np.random.Generator, ctx: of.KernelContext) -> Array:
        shape, low, high = (ctx.input(name).tolist() for name in ("shape", "minval", "maxval"))
        if low >= high and all(shape):
            raise ValueError(f"minval is {low}, but must be less than maxval, which is {high}")
        return np.asarray(generator.integers(low, high, shape, ctx.attr("Tout").numpy))


@random.Multinomial.kernel(priority=BASELINE)
class Multinomial(Drawing):
    def draw(self, generator: np.random.Generator, ctx: of.KernelContext) -> Array:
        logits, count = ctx.input("logits").astype(np.float64), int(ctx.input("num_samples"))
        logits[~np.isfinite(logits)] = -np.inf
        classes = np.empty((len(logits), count), ctx.attr("output_dtype").numpy)
        for index, row in enumerate(logits):
            if (greatest := row.max()) == -np.inf:
                raise ValueError(f"row {index} of logits has no finite value")
            totals = np.exp(row - greatest).cumsum()
            classes[index] = (totals / totals[-1]).searchsorted(generator.random(count), "right")
        return classes
