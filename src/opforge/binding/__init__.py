"""The one path from a call's attrs, dtypes and shapes to those of its outputs."""
