"""Keeps the kernels that a test gives to the standard ops from other tests."""

import contextlib

from opforge_kernels import registry


@contextlib.contextmanager
def kernels_restored():
    tables = {op: op.kernel_table for op in registry}
    try:
        yield
    finally:
        for op, table in tables.items():
            op._table = table
