"""The light environment skips the examples that need a framework, so they run here."""

import contextlib
import doctest
from pathlib import Path

import pytest
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser

ROOT = Path(__file__).parents[2]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "page",
    ["README", "docs/libraries", "docs/deploying", "docs/migrating", "docs/keras", "docs/jax"],
)
def test_every_example(page, tmp_path):
    parser = PythonCodeBlockParser(doctest_optionflags=doctest.ELLIPSIS)
    document = Sybil([parser]).parse(ROOT / f"{page}.md")
    document.namespace["__name__"] = "page"
    examples = list(document.examples())
    assert examples
    with contextlib.chdir(tmp_path):
        for example in examples:
            example.evaluate()
