"""The attrs in which a node keeps what GraphDef has no field for. TensorFlow ignores them.

Stored graphs depend on these names, and docs/files.md describes them.
"""

FORMAT_VERSION = 3
"""To be raised when a reader that ignored some new mark would misread the file.

A file gets the lowest version that holds it. Version 2 has GAPS, NONE, OUTLINES and the names
of sizes. Version 3 has functions, with OUTPUTS and TUPLE.
"""

VERSION = "_opforge_version"
NAME = "_opforge_name"
MODULE = "_opforge_module"
LABEL = "_opforge_label"
DEVICE = "_opforge_device"
ALIASES = "_opforge_aliases"
DEFAULTS = "_opforge_defaults"
GAPS = "_opforge_gaps"
NONE = "_opforge_none"
RESIDUALS = "_opforge_residuals"
FIRST_RESIDUAL = "_opforge_first_residual"
OUTLINES = "_opforge_outlines"
OUTPUTS = "_opforge_outputs"
TUPLE = "_opforge_tuple"
EXACT_PREFIX = "_opforge_exact_"

SHAPES = "_output_shapes"
"""This one is TensorFlow's own."""
