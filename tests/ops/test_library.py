"""What must hold for every standard op."""

import doctest
import subprocess
import sys

import numpy as np
import pytest

import opforge as of
from opforge_kernels import registry

FAMILIES = {
    "core": """
        PlaceholderWithDefault Identity IdentityN NoOp StopGradient Assert
    """,
    "elementwise": """
        Add AddV2 AddN Sub Mul RealDiv FloorDiv FloorMod Pow Maximum Minimum SquaredDifference Neg
        Abs Sign Square Sqrt Rsqrt Reciprocal Exp Log Log1p Sin Cos Tanh Erf Erfc Floor Ceil Round
        Cast Div DivNoNan Mod TruncateDiv TruncateMod Rint Expm1 IsInf Tan Asin Acos Atan Atan2 Sinh
        Cosh Asinh Acosh Atanh CheckNumerics
    """,
    "complex": """
        Complex ComplexAbs Conj Imag Real FFT IFFT RFFT IRFFT
    """,
    "logic": """
        Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot
        IsFinite IsNan Select SelectV2 Where
    """,
    "reductions": """
        Sum Mean Prod Max Min All Any ArgMax ArgMin Cumsum TopKV2 UnsortedSegmentSum
    """,
    "arrays": """
        Shape Size Rank Reshape Squeeze ExpandDims Transpose BroadcastTo Fill ZerosLike OnesLike
        Range Pack Unpack ConcatV2 Split SplitV Slice StridedSlice GatherV2 Tile ReverseV2 Pad
        PadV2 MirrorPad OneHot DepthToSpace SpaceToDepth SpaceToBatchND BatchToSpaceND
        Roll GatherNd ScatterNd TensorScatterUpdate ShapeN BroadcastArgs Unique ReverseSequence
    """,
    "lists": """
        TensorListReserve TensorListFromTensor TensorListGetItem TensorListSetItem TensorListStack
        TensorListLength
    """,
    "linalg": """
        MatMul BatchMatMul BatchMatMulV2 Einsum
        MatrixSolve MatrixTriangularSolve MatrixInverse MatrixDeterminant Cholesky MatrixBandPart
    """,
    "nn": """
        Relu Relu6 LeakyRelu Elu Sigmoid Softplus Softmax LogSoftmax BiasAdd Conv2D
        Conv2DBackpropInput DepthwiseConv2dNative MaxPool AvgPool FusedBatchNorm FusedBatchNormV3
        ResizeNearestNeighbor ResizeBilinear
        Selu Softsign LRN Conv3D MaxPool3D AvgPool3D Conv3DBackpropInputV2
        SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits
    """,
    "functions": """
        If StatelessIf While StatelessWhile Case StatelessCase PartitionedCall
        StatefulPartitionedCall
    """,
    "bits": """
        BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift Bitcast
    """,
    "detection": """
        NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 CropAndResize
    """,
    "random": """
        RandomUniform RandomUniformInt RandomStandardNormal
    """,
    "of ONNX": """
        Onnx>DynamicQuantizeLinear Onnx>GRU Onnx>LSTM Onnx>MatMulInteger Onnx>RNN
    """,
}
PROMISED = ["Const", "Placeholder", "ThresholdRelu", *" ".join(FAMILIES.values()).split()]
# Mostly what the gradients of those are made of.
FURTHER = """
    AvgPool3DGrad Conv3DBackpropFilterV2 MaxPool3DGrad MaxPool3DGradGrad
    AvgPoolGrad BiasAddGrad BroadcastGradientArgs Conv2DBackpropFilter Cumprod
    DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput EnsureShape
    InvertPermutation MaxPoolGrad MaxPoolGradGrad ResizeBilinearGrad ResizeNearestNeighborGrad
    Multinomial StridedSliceGrad TensorScatterMax TensorScatterMin UnsortedSegmentProd
"""

each_op = pytest.mark.parametrize("op", list(registry), ids=lambda op: op.name)


@pytest.mark.parametrize("name", PROMISED)
def test_a_promised_op_exists(name):
    assert of.get_op(name).name == name


def test_the_library_has_the_listed_ops_and_no_others():
    """So the tests of each op, here and elsewhere, cannot lose one unnoticed."""
    built_in = {"Const", "Placeholder"}
    assert {op.name for op in registry} == {*PROMISED, *FURTHER.split()} - built_in


@each_op
def test_the_example_in_the_doc_runs(op):
    example = doctest.DocTestParser().get_doctest(
        op.op_def.doc, {"of": of, "np": np}, op.name, None, 0
    )
    report = []
    failed, attempted = doctest.DocTestRunner().run(example, out=report.append)
    assert attempted, "the doc has no example"
    assert not failed, "".join(report)


@each_op
def test_every_output_has_shape_inference(op):
    assert op.samples or all(arg.pattern is not None for arg in op.op_def.outputs)
    for args, keywords in op.samples:
        with of.Graph() as graph:
            op(*args, **keywords, name="tested")
        assert all(output.shape.rank is not None for output in graph.node("tested").outputs)


@each_op
def test_there_is_a_gradient_or_a_mark_that_there_is_none(op):
    is_marked = all(arg.name in op.op_def.not_differentiable for arg in op.op_def.inputs)
    has_rule = op.gradient_rule or op.gradient_op
    # A mark would give zeros in silence.
    refuses = op.name in ("Onnx>GRU", "Onnx>LSTM", "Onnx>RNN")
    assert not has_rule if is_marked or refuses else has_rule or op.decomposed


@each_op
def test_it_says_what_it_saves(op):
    assert op.op_def.saves is not None


@each_op
def test_check_op_passes(op):
    of.check_op(op)


def test_loading_the_library_does_not_import_ml_dtypes():
    program = "import sys, opforge_kernels; sys.exit('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
