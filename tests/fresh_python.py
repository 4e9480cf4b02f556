"""Runs a program in a new interpreter, for tests of how the tuned kernels start and stop."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import os, signal, sys, threading, time, traceback, warnings
from pathlib import Path
import numpy as np
import opforge as of
from opforge_kernels.fast.native import pool

def fail(*error):  # without waiting for threads that the program would have released
    traceback.print_exception(*error)
    os._exit(1)

def run_and_note(*order, run=pool.run):
    run(*order)
    this_thread.answer = "native"

sys.excepthook, pool.run, this_thread = fail, run_and_note, threading.local()

def who_computes():
    this_thread.answer = "numpy"
    assert (of.ops.softmax(np.zeros((512, 512), np.float32)) == 1 / 512).all()
    return this_thread.answer

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)

def in_a_child(function):
    if not (child := os.fork()):
        try:
            signal.alarm(200)
            function()
        except BaseException as error:
            fail(error)
        os._exit(0)
    assert os.wait() == (child, 0)
"""

_GATE = """
import os, sys, time
folder = os.path.dirname(__file__)
open(folder + "/reached", "w").close()
while not os.path.exists(folder + "/open") and os.path.exists(folder):
    time.sleep(0.01)
sys.path.remove(folder)
del sys.modules[__name__]
__import__(__name__)
"""


def python(*arguments, timeout=300, **variables):
    """What it prints. It must succeed, and print no error."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout.strip()


def program(code, first=None, **variables):
    """Run code after `PRELUDE`. Modules in the folder `first` hide the installed ones."""
    folders = [str(folder) for folder in (first, os.path.dirname(__file__)) if folder]
    source = f"import sys; sys.path[:0] = {folders!r}{PRELUDE}{textwrap.dedent(code)}"
    filters = ["-Werror", "-Wignore:This process:DeprecationWarning"]  # of a fork among threads
    return python("-u", *filters, "-c", source, **{"NUMBA_NUM_THREADS": 2} | variables)


def gate(folder, module):
    """An import of the module makes the file `reached`, and then waits for the file `open`."""
    (folder / f"{module}.py").write_text(_GATE)
    return {"first": folder, "GATE": folder}
