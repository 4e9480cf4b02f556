"""Ops on the boxes of object detectors."""
