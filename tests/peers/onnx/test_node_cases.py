"""ONNX's own node tests. Run this file as a script for the table in docs/onnx.md."""

import collections
import functools
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import opforge as of
from opforge.formats.onnx import Backend, converters
from opforge.releases import is_at_least

CORE_OPS = set(
    re.findall(
        r"\w+",
        """
        Abs Add And ArgMax AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape
        Conv ConvTranspose Div Dropout Equal Erf Exp Expand Flatten Gather Gelu Gemm
        GlobalAveragePool Greater HardSigmoid HardSwish Identity LayerNormalization LeakyRelu Less
        Log LogSoftmax MatMul Max MaxPool Min Mul Neg Not Or Pad Pow Range ReduceMax ReduceMean
        ReduceSum Relu Reshape Resize Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Tile
        Transpose Unsqueeze Where
        """,
    )
)
INTEGERS = [f"{u}INT{n}" for u in ("", "U") for n in (8, 16, 32, 64)]
PLAIN_TYPES = {
    getattr(onnx.TensorProto, name) for name in ("BOOL", "FLOAT16", "FLOAT", "DOUBLE", *INTEGERS)
}
SEVERAL_CORE, SEVERAL_OTHERS = "several core ops", "several ops, not all core"
TWO_STEPS = "off by at most two steps of float16"
DOCS = Path(__file__).parents[3] / "docs" / "onnx.md"

# The release of onnx from which each of these cases is right. Before it, those of Resize expect
# what ONNX Runtime does not give either, and those of bfloat16 hold their data as uint16.
RIGHT_SINCE = {
    r"test_resize_downsample_scales_(linear|cubic)_align_corners": "1.24",
    r"test_cast(like)?_(FLOAT_to_BFLOAT16|BFLOAT16_to_FLOAT)(_expanded)?": "1.19",
}

Result = collections.namedtuple("Result", "name group is_core is_plain refusal fault")


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def fault_of(prepared, case):
    fault = None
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
            if is_right:
                continue
            if (
                ours.dtype != np.float16
                or (np.nextafter(np.nextafter(ours, theirs), theirs) != theirs).any()
            ):
                return "wrong values"
            fault = TWO_STEPS
    return fault


@functools.cache
def results():
    """Of each case that uses only ops with a converter."""
    converters.load_converters()
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    wrong = [name for name, release in RIGHT_SINCE.items() if not is_at_least("onnx", release)]
    found = []
    for case in cases:
        if any(re.fullmatch(name, case.name) for name in wrong):
            continue
        graph = case.model.graph
        if not all((node.domain, node.op_type) in converters.IMPORTERS for node in graph.node):
            continue
        ops = {node.op_type for node in graph.node}
        types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
        is_core = ops <= CORE_OPS
        group = min(ops) if len(ops) == 1 else SEVERAL_CORE if is_core else SEVERAL_OTHERS
        try:
            outcome = None, fault_of(Backend.prepare(case.model), case)
        except of.FormatError as error:
            outcome = str(error), None
        found.append(Result(case.name, group, is_core, types <= PLAIN_TYPES, *outcome))
    return found


def table():
    lines = ["| Ops | Cases | Pass | Refused | Out of tolerance |", "|---|--:|--:|--:|--:|"]

    def add(title, rows):
        refused, wrong = sum(bool(r.refusal) for r in rows), sum(bool(r.fault) for r in rows)
        lines.append(
            f"| {title} | {len(rows)} | {len(rows) - refused - wrong} | {refused} | {wrong} |"
        )

    for title, is_core in ("core", True), ("other", False):
        rows = [r for r in results() if r.is_plain and r.is_core == is_core]
        flawed = sorted({r.group for r in rows if r.refusal or r.fault})
        add(f"**All {title} ops**", rows)
        for group in flawed:
            add(group, [r for r in rows if r.group == group])
        add("the rest", [r for r in rows if r.group not in flawed])
    return "\n".join(lines)


def test_every_core_op_is_tested():
    assert {result.group for result in results()} >= CORE_OPS


def test_none_gives_a_wrong_value():
    """One case of attention expects a Softmax that rounds to float16 at each step, not once."""
    faults = {result.name: result.fault for result in results() if result.fault}
    assert faults.items() <= {("test_attention_4d_causal_fp16_expanded", TWO_STEPS)}


def test_nine_in_ten_of_the_core_cases_pass():
    core = [result for result in results() if result.is_core and result.is_plain]
    assert sum(not result.refusal for result in core) >= 0.9 * len(core)


def test_the_rest_are_refused_by_name():
    refusals = [result.refusal for result in results() if result.refusal]
    assert [text for text in refusals if not re.search(r".: .+ is not supported$", text)] == []


def test_the_docs_have_the_table():
    """Each release of onnx has other cases, so the page names the one that it was made with."""
    page = DOCS.read_text()
    (version,) = re.findall(r"With onnx (\S+),", page)
    assert (table() if version == onnx.__version__ else table().splitlines()[0]) in page


if __name__ == "__main__":
    print(table())
