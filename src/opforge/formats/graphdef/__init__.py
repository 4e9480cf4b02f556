"""TensorFlow's GraphDef, binary and text, which is also opforge's own stored format."""

from opforge.formats.graphdef.op_lists import read_op_defs
from opforge.formats.graphdef.reading import load
from opforge.formats.graphdef.sketching import sketch
from opforge.formats.graphdef.survey import summarize
from opforge.formats.graphdef.writing import dump

__all__ = ["dump", "load", "read_op_defs", "sketch", "summarize"]
