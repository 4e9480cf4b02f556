"""ONNX's own node tests. Run this file with PYTHONPATH=tests for the table in docs/onnx-ops.md."""

import collections
import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import opforge as of
from onnx_models import needs_onnx
from opforge.formats.onnx import Backend
from opforge.releases import is_at_least

LEAST_PASSING = 2100
RANDOM = "other random numbers"
REFUSALS = {
    "Refused: an element type": r"element type \w+ is not supported$",
    "Refused: a sequence or an optional": r"(sequence|optional) type|  \w*(Sequence|Optional)",
    "Refused: another op with no converter": r"this process lacks:\n",
    "Refused: an option of an op": r".: .+ is not supported$",
}
DOCS = Path(__file__).parents[3] / "docs" / "onnx-ops.md"

# A release of onnx in which each of these cases is right. Earlier, those of the first rows expect
# what ONNX Runtime does not give either, and those of the last hold their data as plain integers.
RIGHT_SINCE = {
    r"test_resize_downsample_scales_(linear|cubic)_align_corners": "1.24",
    r"test_maxunpool_export_with_output_shape|test_qlinearmatmul_[23]D_int8_float(16|32)": "1.24",
    r"test_cast(like)?_(FLOAT_to_BFLOAT16|BFLOAT16_to_FLOAT)(_expanded)?": "1.19",
    r"test_(cast|(de)?quantizelinear).*_(?i:float8|e4m3|e5m2|float4|u?int4).*": "1.19",
}

Result = collections.namedtuple("Result", "name refusal fault")


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def fault_of(prepared, case):
    for inputs, outputs in case.data_sets:
        results = prepared.run(list(map(as_array, inputs)))
        for ours, theirs in zip(results, map(as_array, outputs), strict=True):
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                return f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
            rtol = (
                max(case.rtol, 2**-6) if ours.dtype.name == "bfloat16" else case.rtol
            )  # as ONNX's
            if ours.dtype.kind in "Obiu":
                is_right = np.array_equal(ours, theirs)
            else:
                pair = ours.astype(float), theirs.astype(float)
                is_right = np.allclose(*pair, rtol, case.atol, equal_nan=True)
            if not is_right:
                is_random = re.match("test_(bernoulli|training_dropout)", case.name)
                return RANDOM if is_random else "wrong values"
    return None


@functools.cache
def results():
    """Of every case. Any other error than a FormatError from loading fails the tests."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    wrong = [name for name, release in RIGHT_SINCE.items() if not is_at_least("onnx", release)]
    found = []
    for case in cases:
        if any(re.fullmatch(name, case.name) for name in wrong):
            continue
        try:
            prepared = Backend.prepare(case.model)
        except of.FormatError as error:
            found.append(Result(case.name, str(error), None))
        else:
            found.append(Result(case.name, None, fault_of(prepared, case)))
    return found


def outcome(result):
    if result.fault:
        return "Random, so not compared" if result.fault == RANDOM else "Out of tolerance"
    if not result.refusal:
        return "Pass"
    return next(title for title, pattern in REFUSALS.items() if re.search(pattern, result.refusal))


def table():
    counts = collections.Counter(map(outcome, results()))
    rows = [f"| {title} | {count} |" for title, count in counts.most_common()]
    return "\n".join(["| Outcome | Cases |", "|---|--:|", *rows, f"| All | {len(results())} |"])


def test_none_gives_a_wrong_value():
    assert [result.name for result in results() if result.fault not in (None, RANDOM)] == []


@needs_onnx("1.24", "this count")
def test_enough_pass():
    assert sum(outcome(result) == "Pass" for result in results()) >= LEAST_PASSING


def test_the_rest_are_refused_by_name():
    refusals = [result.refusal for result in results() if result.refusal]
    assert [text for text in refusals if not re.search("|".join(REFUSALS.values()), text)] == []


def test_the_docs_have_the_table():
    """Each release of onnx has other cases, so the page names the one that it was made with."""
    page = DOCS.read_text()
    (version,) = re.findall(r"With onnx (\S+),", page)
    assert (table() if version == onnx.__version__ else table().splitlines()[0]) in page


if __name__ == "__main__":
    print(table())
