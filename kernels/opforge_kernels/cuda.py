"""The kernels of the device `cuda`. opforge imports this when that device is first used."""

import cupy

from opforge_kernels import array_api

array_api.register("cuda", cupy)
