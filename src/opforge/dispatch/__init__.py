"""Kernels: how they are described, chosen and run."""
