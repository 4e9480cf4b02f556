"""Solving, inverting and factoring matrices."""
