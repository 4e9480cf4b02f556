import runpy
from pathlib import Path

import pytest
import skimage.data
from click.testing import CliRunner
from PIL import Image

EXAMPLE = Path(__file__).parents[2] / "examples" / "classify.py"


@pytest.fixture(scope="module")
def classify():
    main = runpy.run_path(str(EXAMPLE))["main"]
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def best_guess(result):
    assert result.exit_code == 0, result.output
    percentage, label = result.stdout.splitlines()[0].split("%")
    return float(percentage), label.strip()


def test_chelsea_is_an_egyptian_cat(classify):
    percentage, label = best_guess(classify())
    assert label == "Egyptian cat"
    assert percentage > 50


def test_reads_a_photo_from_a_file(classify, tmp_path):
    Image.fromarray(skimage.data.coffee()).convert("RGBA").save(tmp_path / "coffee.png")
    assert best_guess(classify(tmp_path / "coffee.png"))[1] == "espresso"


def test_refuses_a_file_that_is_no_photo(classify):
    result = classify(EXAMPLE)
    assert result.exit_code == 2
    assert "cannot identify image file" in result.output
