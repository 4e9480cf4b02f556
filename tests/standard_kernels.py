"""Keeps the kernels that a test gives to the standard ops from other tests."""

import contextlib

from opforge.dispatch.table import KernelTable
from opforge_kernels import registry


def spare_table(op):
    """One with the op's kernels, which can take more and leave the op's own as it is."""
    table = KernelTable(op.op_def)
    for kernel in op.kernels:
        table = table.with_kernel(kernel, replace=False)
    return table


@contextlib.contextmanager
def kernels_restored():
    tables = {op: op.kernel_table for op in registry}
    try:
        for op in registry:
            op._table = spare_table(op)
        yield
    finally:
        for op, table in tables.items():
            op._table = table
