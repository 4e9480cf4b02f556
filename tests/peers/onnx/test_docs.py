"""The light environment skips the examples in docs/onnx.md that need onnx, so they run here."""

import contextlib
import doctest
import re
from pathlib import Path

from opforge.formats.onnx import converters

DOCS = Path(__file__).parents[3] / "docs"
PAGE, OPS = ((DOCS / name).read_text() for name in ("onnx.md", "onnx-ops.md"))


def test_the_examples(tmp_path):
    source = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(source, {"__name__": "page"}, "onnx", None, 0)
    with contextlib.chdir(tmp_path):
        results = doctest.DocTestRunner().run(examples)
    assert results.attempted
    assert not results.failed


def test_the_page_lists_the_ops_that_load():
    (listed,) = re.findall(r"The ops with a converter are (.*?)\.", OPS, re.DOTALL)
    assert set(re.findall(r"[A-Z]\w+", listed)) == {op for _, op in converters.IMPORTERS}
