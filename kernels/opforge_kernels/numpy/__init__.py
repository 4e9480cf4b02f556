"""The CPU kernels, written with NumPy."""
