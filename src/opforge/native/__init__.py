"""Kernels that are compiled to machine code, and the libraries that carry them."""
