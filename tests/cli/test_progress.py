import io
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import pytest

import opforge as of
from commands import Terminal, invoke
from opforge.cli import progress as display
from opforge.native import cache
from opforge.support import progress

WAITING_OP = """\
import sys
import opforge as of

@of.register_op("Waiting").output("y: float[]").check
def waits():
    sys.stdin.read()
"""
ERASED = "\x1b[1A\x1b[2K"


class Screen(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.01)


@pytest.fixture
def watch(monkeypatch):
    def watch(stream, patience):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.setattr(display, "PATIENCE", patience)
        return display.showing_progress()

    return watch


@pytest.fixture
def titles():
    found = []
    with progress.watched_by(lambda title, steps: found.append(title) or nullcontext(lambda: None)):
        yield found


def test_a_task_is_shown_as_text_and_then_erased(watch):
    with watch(screen := Screen(), 0):
        for step in progress.counting("[red]\x1b[2J", range(3)):
            screen.wait_for(f"{step}/3")
        assert screen.getvalue().endswith(ERASED)
    assert r"[red]\x1b[2J" in screen.getvalue()


def test_quick_work_shows_nothing(watch):
    with watch(screen := Screen(), 60), progress.task("Loading"):
        time.sleep(0.15)
    assert screen.getvalue() == ""


def test_many_quick_tasks_add_up(watch):
    with watch(screen := Screen(), 0.2):
        for _ in range(1000):
            with progress.task("Compiling"):
                time.sleep(0.02)
            if screen.getvalue():
                break
    assert "Compiling" in screen.getvalue()


def test_a_pipe_gets_nothing(watch, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with watch(pipe := io.StringIO(), 0), progress.task("Loading"):
        time.sleep(0.15)
    assert pipe.getvalue() == ""


def test_nothing_is_shown_once_the_command_is_over(watch):
    with watch(screen := Screen(), 0):
        pass
    with progress.task("Loading"):
        time.sleep(0.15)
    assert screen.getvalue() == ""


def test_only_what_is_not_cached_is_reported_as_a_compile(titles, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert [cache.fetch("name", lambda: b"code") for _ in range(2)] == [b"code"] * 2
    assert titles == ["Compiling a kernel"]


def test_commands_report_their_work(titles, in_folder):
    with of.Graph() as graph:
        of.constant(1)
    of.save_graph(graph, "a.pb")
    Path("checked.py").write_text('import opforge as of\nof.register_op("Checked")')
    invoke("convert a.pb b.pb")
    invoke("check checked.py")
    assert {"Reading a.pb", "Loading a.pb", "Writing b.pb", "Checking ops", "Checked"} <= {*titles}


def test_ctrl_c_leaves_the_terminal_clean(in_folder):
    Path("waiting.py").write_text(WAITING_OP)
    Path("model.pbtxt").write_text('node { name: "y" op: "Waiting" }')
    with Terminal("run model.pbtxt --ops waiting.py") as terminal:
        terminal.read_until("Loading model.pbtxt")
        terminal.process.send_signal(signal.SIGINT)
        terminal.read_until()
        assert (terminal.process.wait(), terminal.process.stdout.read()) == (1, b"")
    before, _, after = terminal.shown.decode().rpartition(ERASED)
    assert after.split() == ["Aborted!"]
    assert before.rindex("\x1b[?25h") > before.rindex("\x1b[?25l"), "the cursor is hidden"
