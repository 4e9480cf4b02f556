"""Ctrl-C, forks and exits, at the worst moments."""

import textwrap

import pytest

from fresh_python import gate, program, python


@pytest.fixture(scope="module", autouse=True)
def _code_is_on_disk():
    assert program("print(who_computes())") == "native"


@pytest.mark.parametrize("module", ["llvmlite", "numba"])
def test_ctrl_c_ends_the_wait_for_code_and_spoils_nothing(module, tmp_path):
    code = """
        def press():
            wait_for(os.environ["GATE"] + "/reached")
            os.killpg(0, signal.SIGINT)

        os.setpgid(0, 0)  # as a terminal does, interrupt a whole group
        try:
            threading.Thread(target=press).start()
            who_computes()
        except KeyboardInterrupt:
            Path(os.environ["GATE"], "open").touch()
            print(who_computes())
    """
    cache = {"NUMBA_CACHE_DIR": tmp_path} if module == "numba" else {}
    assert program(code, **gate(tmp_path, module), **cache) == "native"


def test_ctrl_c_at_every_step_of_a_call_leaves_threads_and_forks_working():
    code = """
        import itertools
        from concurrent.futures import ThreadPoolExecutor
        from opforge_kernels.fast.native import loader

        def is_interrupted_at(step):
            steps = itertools.count()

            def interrupt(frame, event, argument):
                if "native" in frame.f_globals["__name__"] and next(steps) == step:
                    raise KeyboardInterrupt

            sys.setprofile(interrupt)
            try:
                of.ops.softmax(np.zeros((512, 512), np.float32))
            except KeyboardInterrupt:
                return True
            finally:
                sys.setprofile(None)
            return False

        def check():
            assert who_computes() == "native"
            while not all(seat.taken.locked() for seat in pool._pool._seats):
                who_computes()

        who_computes()
        for step in itertools.count():
            loader._addresses.clear()
            pool._pool.dismiss()
            if not is_interrupted_at(step):
                break
            with ThreadPoolExecutor(1) as other:
                other.submit(check).result()
                other.submit(in_a_child, check).result()
        print(step)
    """
    assert int(program(code, NUMBA_NUM_THREADS=3)) > 50


def test_a_fork_does_not_wait_for_the_compiler(tmp_path):
    code = """
        def child():
            Path(os.environ["GATE"], "open").touch()
            print(who_computes())

        answers = []
        compiling = threading.Thread(target=lambda: answers.append(who_computes()))
        compiling.start()
        wait_for(os.environ["GATE"] + "/reached")
        in_a_child(child)
        compiling.join()
        print(*answers)
    """
    assert program(code, **gate(tmp_path, "numba"), NUMBA_CACHE_DIR=tmp_path) == "native\nnative"


@pytest.mark.parametrize("use", ["who_computes()", "__import__('llvmlite.binding')"])
def test_a_child_forked_while_llvm_is_imported_imports_it_again(use, tmp_path):
    code = f"""
        def child():
            Path(os.environ["GATE"], "open").touch()
            print(who_computes())

        threading.Thread(target=lambda: {use}).start()
        wait_for(os.environ["GATE"] + "/reached")
        in_a_child(child)
        print(who_computes())
    """
    assert program(code, **gate(tmp_path, "llvmlite")) == "native\nnative"


def test_a_child_forked_while_the_program_itself_is_in_llvm_uses_numpy():
    code = """
        import llvmlite.binding as llvm

        def stay():
            inside.set()
            leave.wait()

        inside, leave = threading.Event(), threading.Event()
        llvm.ffi.register_lock_callback(stay, lambda: None)
        threading.Thread(target=llvm.get_process_triple).start()
        inside.wait()
        with warnings.catch_warnings(action="ignore"):
            in_a_child(lambda: print(who_computes()))
        leave.set()
        print(who_computes())
    """
    assert program(code) == "numpy\nnative"


def test_a_fork_does_not_wait_for_a_job():
    code = """
        import ctypes

        @pool._Loop
        def endless(job, task, thread):
            started.wait()
            finish.wait()

        started, finish = threading.Barrier(3), threading.Event()
        address = ctypes.cast(endless, ctypes.c_void_p).value
        threading.Thread(target=pool.run, args=(address, 0, 2)).start()
        started.wait()  # so both the caller and a worker are in a task
        in_a_child(lambda: print(who_computes()))
        print(who_computes())
        finish.set()
    """
    assert program(code) == "native\nnative"


def test_a_signal_handler_may_fork_while_its_thread_waits_for_code(tmp_path):
    code = """
        def fork(*_):
            global child
            time.sleep(0.3)  # past the end of the timed wait that the signal has interrupted
            child = os.fork()
            Path(os.environ["GATE"], "open").touch()

        def send():
            wait_for(os.environ["GATE"] + "/reached")
            os.kill(os.getpid(), signal.SIGUSR1)

        signal.signal(signal.SIGUSR1, fork)
        threading.Thread(target=send).start()
        answer = who_computes()
        if child:
            assert os.wait() == (child, 0)
        print(answer)
    """
    assert program(code, **gate(tmp_path, "numba"), NUMBA_CACHE_DIR=tmp_path) == "native\nnative"


def test_a_daemonic_worker_can_compile(tmp_path):
    code = """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(1) as workers:
            print(workers.apply(who_computes))
    """
    assert program(code, NUMBA_CACHE_DIR=tmp_path) == "native"


def test_the_first_call_may_come_from_an_exit_handler():
    assert program("import atexit; atexit.register(lambda: print(who_computes()))") == "native"


@pytest.mark.parametrize("earlier", ["", "op(x)"], ids=["first", "again"])
@pytest.mark.parametrize("op", ["of.ops.softmax", "lambda x: Elementwise([x], ['Exp 0']) / 512"])
def test_a_call_may_come_while_the_interpreter_is_torn_down(op, earlier):
    code = f"""
        import os, sys, numpy as np, opforge as of
        from opforge_ops.fused import Elementwise
        op, x = {op}, np.zeros((512, 512), np.float32)
        op(x[:1])  # NumPy imports some of its methods when they are first used
        {earlier}

        class Last:
            def __del__(self, op=op, x=x, is_finalizing=sys.is_finalizing, write=os.write):
                write(1, b"%r %r" % (is_finalizing(), op(x).item(0) * 512))

        last = Last()
    """
    assert python("-c", textwrap.dedent(code)) == "True 1.0"


def test_a_process_that_can_start_no_thread_works_alone():
    code = """
        threading.stack_size(1 << 60)
        print(who_computes())
    """
    assert program(code) == "native"
