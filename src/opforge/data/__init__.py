"""Dtypes, shapes, arrays and the libraries that hold them."""
