"""Kernels that are Python loops, which numba compiles. Only `loop` is for use outside."""
