"""Graphs: validated nodes, and how they are built."""
