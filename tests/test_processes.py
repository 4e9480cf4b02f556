"""Ctrl-C, forks and odd surroundings leave opforge usable."""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
from importlib import metadata

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, run_module, unary
from opforge.support import forks

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
ONES = np.ones(2, np.float32)


class Doubling(of.OpKernel):
    def compute(self, ctx):
        np.multiply(ctx.input(0), 2, out=ctx.allocate_output(0, ctx.input(0).shape))


def declared(registry=None):
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]"], registry=registry)
    op.shape_fn(lambda x: x).kernel(Doubling)
    op.gradient_kernel(lambda ctx, dy: dy * 2)
    return op


def graph_of(op):
    with of.Graph() as graph:
        y = op(of.placeholder("float32", [None], "x"), name="y")
    return graph, y


def interrupts(action):
    """Run `action` again and again, with Ctrl-C at each place in opforge where one can arrive.

    That is where a function starts or resumes, or one in C returns. It yields each exception,
    which keeps the frames alive, as a prompt does.
    """
    seen = set()

    def interrupt(frame, event, _):
        module = frame.f_globals.get("__name__", "")
        place = frame.f_code, frame.f_lasti, event
        if module == "contextlib":
            place += frame.f_back.f_code, frame.f_back.f_lasti
        elif not module.startswith("opforge."):
            return
        if event in ("call", "c_return") and place not in seen:
            seen.add(place)
            raise KeyboardInterrupt

    while True:
        count = len(seen)
        sys.setprofile(interrupt)
        try:
            action()
        except KeyboardInterrupt as error:
            sys.setprofile(None)
            yield error
        finally:
            sys.setprofile(None)
        if len(seen) == count:
            return


def held_locks():
    return [lock for lock in forks._locks if lock._is_owned()]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    "work", ["declare", "build", "call", "grad", "gradients", "run", "decompose"]
)
def test_ctrl_c_leaves_no_lock_held_and_no_scope_open(work):
    registry = of.Registry()
    op, parts = declared(), unary()
    parts.decomposition(lambda x: op(x))
    graph, y = graph_of(op)
    sizes = itertools.count(1)
    actions = {
        "declare": lambda: declared(registry) is registry.ops.my,
        "build": lambda: graph_of(op),
        "call": lambda: op(np.ones(next(sizes), np.float32)),
        "grad": lambda: of.grad(op)(ONES),
        "gradients": lambda: of.gradients(y, graph.value("x")),
        "run": lambda: of.Session(graph, without="constants").run(y, {"x": ONES}),
        "decompose": lambda: parts(ONES),
    }
    scopes = (
        of.support.scope.active_scope,
        of.data.libraries.device_scope,
        of.dispatch.buffers.active_pool,
    )
    actions[work]()
    before, count = [scope.get() for scope in scopes], 0
    for _ in interrupts(actions[work]):
        count += 1
        assert (held_locks(), [scope.get() for scope in scopes]) == ([], before)
    assert count > 20
    assert declared(registry) is registry.ops.my
    assert of.Session(graph).run(y, {"x": parts(of.grad(op)(ONES))}).tolist() == [8, 8]


def run_python(source, *args):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(
        [sys.executable, "-c", source, *args], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


CTRL_C_IN_IMPORTS = """
import sys, numpy as np, opforge as of

class Interrupt:
    seen = set()
    def find_spec(self, name, *rest):
        if name.startswith(("opforge", "lark")) and name not in self.seen:
            self.seen.add(name)
            raise KeyboardInterrupt

sys.meta_path.insert(0, Interrupt())
while True:
    try:
        with of.Graph() as graph:
            x = of.placeholder("float32", [2])
            dx = of.gradients(of.ops.sum(of.ops.relu(x * x), 0), x)
        print(of.Session(graph).run(dx, {x: [1, 2]}).tolist(), len(Interrupt.seen) > 100)
        break
    except KeyboardInterrupt:
        pass
"""


def test_ctrl_c_in_each_import_that_waits_for_first_use():
    assert run_python(CTRL_C_IN_IMPORTS) == "[2.0, 4.0] True\n"


def succeeds_in_a_child(action):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        try:
            os._exit(0 if action() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@needs_fork
def test_a_fork_while_another_thread_holds_every_lock():
    graph, y = graph_of(declared())
    session, is_held, may_end = of.Session(graph), threading.Event(), threading.Event()

    def hold(locks):
        for lock in locks:
            lock.acquire()
        is_held.set()
        may_end.wait()
        for lock in locks:
            lock.release()

    thread = threading.Thread(target=hold, args=[list(forks._locks)])
    thread.start()
    is_held.wait()
    try:
        assert succeeds_in_a_child(lambda: session.run(declared()(y), {"x": [1]}) == 4)
    finally:
        may_end.set()
        thread.join()


@needs_fork
def test_a_kernel_may_fork_while_its_own_thread_holds_a_lock():
    children = []

    class Forking(Doubling):
        def __init__(self, ctx):
            children.append(os.fork())

    op, parent, result = unary(Forking), os.getpid(), None
    graph, y = graph_of(op)
    try:
        result = of.Session(graph).run(y, {"x": [1]})
    finally:
        if os.getpid() != parent:
            os._exit(0 if result == 2 else 1)
    assert os.waitpid(children[0], 0)[1] == 0


FORK_IN_IMPORT = """
import os, signal, sys, threading, opforge as of
parent, is_inside, may_end = os.getpid(), threading.Event(), threading.Event()

def pause(event, args):
    if event == "import" and args[0] == sys.argv[1] and os.getpid() == parent:
        is_inside.set()
        may_end.wait()

def work():
    return of.ops.relu(of.Tensor([2], "bfloat16")).item()

sys.addaudithook(pause)
threading.Thread(target=work).start()
is_inside.wait()
if not os.fork():
    signal.alarm(30)
    print(work(), flush=True)
    os._exit(0)
may_end.set()
os.wait()
"""


@needs_fork
@pytest.mark.parametrize("module", ["opforge_ops.windows", "ml_dtypes._finfo"])
def test_a_fork_while_another_thread_is_importing(module):
    assert run_python(FORK_IN_IMPORT, module) == "2.0\n"


def sine(x):
    return np.sin(x)


def test_a_module_s_op_pickles_after_a_thread_gave_it_a_kernel(monkeypatch):
    monkeypatch.setitem(sys.modules, "threaded_ops", type(sys)("threaded_ops"))
    source = 'op = of.register_op("Sine").input("x: float").output("y: float")'
    op = run_module("threaded_ops", source + ".shape_fn(lambda x: x)")["op"]
    thread = threading.Thread(target=lambda: op.kernel(sine))
    thread.start()
    thread.join()
    data = pickle.dumps(op)
    fresh = run_module("threaded_ops", source)["op"]
    assert pickle.loads(data) is fresh
    assert fresh(ONES).tolist() == np.sin(ONES).tolist()


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps the working directory")
def test_an_error_in_a_working_directory_that_was_deleted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with raises(of.KernelError, "declaring.py", "ZeroDivisionError"):
        unary(lambda x: 1 / 0)(ONES)


def test_the_version_is_that_of_the_distribution():
    assert of.__version__ == metadata.version("opforge")
