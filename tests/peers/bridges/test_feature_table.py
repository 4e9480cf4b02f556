"""Each cell of the table in docs/frameworks.md, as a test."""

import contextlib
import re
from pathlib import Path

import dask.array
import jax
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import torch
from jax.experimental.sparse import BCOO
from torch.utils.checkpoint import checkpoint

import opforge as of
from bridged_ops import accumulate, counter, exp, normal, pointwise, positives, statistics
from declaring import declare
from framework_modes import MODES, Jax, Mode, Torch, torch_compile
from opforge.releases import is_at_least
from opforge.support import trees

HERE = Path(__file__).parent
X = normal(3, 4)


class Dask(Mode):
    tensor_type = dask.array.Array

    def tensor(self, array):
        return dask.array.from_array(array, -1)


COLUMNS = [*MODES.values(), Dask()]


def same(found, expected):
    for pair in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        np.testing.assert_allclose(*(np.asarray(x, float) for x in pair), rtol=1e-5)
        assert np.shape(pair[0]) == np.shape(pair[1])


def calling(op):
    return lambda *args: op(*args)


def bfloat16(mode):
    x = X.astype(ml_dtypes.bfloat16)
    y = mode.run(calling(pointwise(lambda x: -x)), x)
    assert (y.dtype, y.tolist()) == (x.dtype, (-x).tolist())


def small_tensors(mode):
    for x in X[0, 0, ...], X[:0]:
        same(mode.run(calling(exp()), x), np.exp(x))


def lists(mode):
    op = statistics()
    same(mode.run(lambda a, b: list(op([a, b])), *X[:2]), [list(X[:2] ** 2), X[:2].sum(), 8])


def shift():
    op = declare(inputs=["x: float[...]", "by: float[...]?"], outputs=["y: float[...]"])
    op.kernel(lambda x, by: x + (1 if by is None else by))
    return op


def optional_inputs(mode):
    op = shift()
    same(mode.run(lambda x: [op(x), op(x, x)], X), [X + 1, X + X])


def numbers(mode):
    op = shift()
    same(mode.run(lambda x: op(x, 2), X), X + 2)


def strings(mode):
    op = declare(inputs=["x: float[n]"], outputs=["y: string[n]"])
    op.kernel(lambda x: np.array(["a"] * len(x), object))
    assert mode.run(calling(op), X[0]).astype(str).tolist() == ["a"] * 4


def handles(mode):
    mode.run(calling(declare(inputs=["x: float[n]"], outputs=["y: variant"])), X[0])


def refs(mode):
    op = accumulate()
    same(mode.run(lambda total, x: [op(total, x), total][1], X[0].copy(), X[1]), X[0] + X[1])


def sparse_tensors(mode):
    op = exp()
    if isinstance(mode, Torch):  # the compiler breaks the graph at any sparse tensor
        function = torch_compile(calling(op), fullgraph=False) if mode.is_compiled else op
        function(torch.tensor(X).to_sparse())
    else:
        make = BCOO.fromdense if isinstance(mode, Jax) else tf.sparse.from_dense
        mode.compile(calling(op))(make(X))


def data_sizes(mode):
    is_implied = is_at_least("torch", "2.13")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=not is_implied):
        same(mode.run(calling(positives()), X[0]), X[0][X[0] > 0])


def unknown_rank(mode):
    op = declare(inputs=["x: float"], outputs=["y: float"])
    op.kernel(lambda x: x.ravel())
    same(mode.run(calling(op), X), X.ravel())


def state(mode):
    op, _ = counter()
    function, x = mode.compile(calling(op)), mode.tensor(np.array(0, np.float32))
    assert [float(function(x)) for _ in range(3)] == [1, 2, 3]


def gradients(mode):
    same(mode.gradients(calling(exp()), X), np.exp(X))


def forward_mode(mode):
    def in_tensorflow(op, primals, tangents):
        with tf.autodiff.ForwardAccumulator(primals, tangents) as accumulator:
            y = op(*primals)
        return y, accumulator.jvp(y)

    op, jvp = calling(exp()), {Torch: torch.func.jvp, Jax: jax.jvp}.get(type(mode), in_tensorflow)
    same(mode.run(lambda x, dx: jvp(op, (x,), (dx,))[1], X, -X), np.exp(X) * -X)


def second_derivatives(mode):
    same(mode.second_derivative(calling(exp()), X), 2 * np.exp(2 * X))


def mapping(mode):
    def in_tensorflow(function):
        return lambda x: tf.vectorized_map(function, x)

    op, vmap = statistics(), {Torch: torch.vmap, Jax: jax.vmap}.get(type(mode), in_tensorflow)
    same(mode.run(vmap(lambda row: op([row]).total), X), X.sum(1))


def checkpointing(mode):
    def in_torch(function):
        return lambda x: checkpoint(function, x, use_reentrant=False)

    again = {Torch: in_torch, Jax: jax.checkpoint}.get(type(mode), tf.recompute_grad)
    op = exp()
    same(mode.gradients(again(lambda x: x + op(x)), X), 1 + np.exp(X))


KERAS = "keras::a_fresh_process_loads_a_file_and_passes_the_cases"
NOT_SAVED = "deployment::outside_the_block_the_error_names_it"
AUTOCAST = "mixed_precision::an_op_trains_after_a_linear_under_autocast"

# A scenario for every column, or else the test that stands behind each cell of the row.
ROWS = {
    "bfloat16": bfloat16,
    "0-d and empty tensors": small_tensors,
    "List args and several outputs": lists,
    "Optional inputs": optional_inputs,
    "A Python number beside a tensor": numbers,
    "Strings": strings,
    "Handles": handles,
    "`Ref` inputs, on the CPU": refs,
    "Sparse tensors": sparse_tensors,
    "Sizes that depend on the data": data_sizes,
    "An output of unknown rank": unknown_rank,
    "State": state,
    "Gradients": gradients,
    "Forward mode": forward_mode,
    "Second derivatives": second_derivatives,
    "`vmap`, `vectorized_map`": mapping,
    "Activation checkpointing": checkpointing,
    "Running shard by shard": [
        "torch_distributed::a_batched_op_runs_on_shards_and_nothing_is_sent",
        "torch_distributed::compiled_and_through_the_overload",
        "jax_meshes::eager_results_are_sharded_as_compiled_ones_are",
        "jax_meshes::kernels_get_shards_and_nothing_is_gathered",
        "dask::a_call_is_lazy_and_then_runs_chunk_by_chunk",
    ],
    "DDP and FSDP": [
        "torch_distributed::ddp_and_fsdp_train_as_with_built_in_ops",
        "transformer::in_torch_under_autocast_compile_and_fsdp",
    ],
    "Autocast": [AUTOCAST] * 2,
    "`channels_last`": [
        "torch_memory::a_result_is_laid_out_as_a_built_in_ops_is",
        "torch_memory::channels_last_passes_through_compiled_code_and_its_gradient",
    ],
    "`torch.fx.symbolic_trace`": [
        "torch_fx::a_call_is_one_node_that_does_all_that_the_call_does",
        "torch_fx::a_traced_module_can_be_copied_pickled_traced_again_and_compiled",
    ],
    "Keras: weights, shapes, mixed precision and saving": [KERAS] * 5,
    "Saving the traced program": ["torch_compile::export", NOT_SAVED, NOT_SAVED],
    "The same, with a kernel that is traced": [
        "deployment::a_torch_program",
        "deployment::a_jax_artefact_with_a_symbolic_batch_size",
        "deployment::a_saved_model_and_a_keras_export",
    ],
}


def cells():
    page = (HERE.parents[2] / "docs" / "frameworks.md").read_text()
    section = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", page.split("\n## What works where")[1])
    lines = [line for line in section.split("\n## ")[0].splitlines() if line.startswith("|")]
    (_, *titles), _, *rows = [[x.strip() for x in line[1:-1].split("|")] for line in lines]
    for feature, *row in rows:
        present = [x for x in zip(titles, COLUMNS, row, strict=True) if x[2] != "-"]
        checks = (
            ROWS[feature] if isinstance(ROWS[feature], list) else [ROWS[feature]] * len(present)
        )
        for check, (title, mode, claim) in zip(checks, present, strict=True):
            yield pytest.param(check, mode, claim, id=f"{feature} in {title}")


@pytest.mark.parametrize(("check", "mode", "claim"), list(cells()))
def test_cell(check, mode, claim):
    if isinstance(check, str):
        file, test = check.split("::")
        assert f"def test_{test}(" in (HERE / f"test_{file}.py").read_text()
        return
    # A compiler wraps our error in its own.
    errors = Exception if mode.is_compiled else of.OpForgeError
    refusal = pytest.raises(errors, match=r"\b(My|MyExp|Accumulate|Positives): ")
    with {"yes": contextlib.nullcontext(), "refused": refusal}[claim]:
        check(mode)
