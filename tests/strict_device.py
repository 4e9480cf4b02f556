"""A second device, on the array-api-strict library."""

import array_api_strict as xp
import numpy as np

import opforge as of

of.register_device(
    "strict",
    array_type=type(xp.zeros(1)),
    namespace=xp,
    from_numpy=xp.asarray,
    to_numpy=np.from_dlpack,
)
