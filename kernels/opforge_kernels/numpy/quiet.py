"""Kernels give inf and NaN without a warning, as TensorFlow's do."""

import contextvars

import numpy as np

QUIET = contextvars.Context()
"""`QUIET.copy().run(f, x)` is `f(x)` under `np.errstate(all="ignore")`, at a tenth of the cost."""

QUIET.run(np.seterr, all="ignore")
