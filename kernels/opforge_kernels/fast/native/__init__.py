"""Turns the loops into machine code, keeps that on disk, and runs it on a pool of threads."""
