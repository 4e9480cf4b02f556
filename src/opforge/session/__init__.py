"""Runs a graph, from plans that it keeps."""
