"""The code that numba compiles. It is imported only when some of it is not yet cached on disk.

A loop is `function(job, task, thread)`. It works on raw pointers, and cannot allocate or raise.
"""
