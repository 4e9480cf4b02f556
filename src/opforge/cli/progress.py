"""Shows on a terminal the tasks that lower layers report."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from opforge.support import progress
from opforge.support.messages import printable, shorten

PATIENCE = 1.0
"""The seconds that a command's tasks may take in all before they are shown."""
_SECONDS_PER_FRAME = 0.1


@contextmanager
def showing_progress() -> Iterator[None]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    with closing(_Display()) as display, progress.watched_by(display.watch):
        yield


class _Display:
    """Between tasks the screen is clean, so that the command can print."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._spell: _Spell | None = None
        self._patience = PATIENCE

    @contextmanager
    def watch(self, title: str, steps: int | None) -> Iterator[Callable[[], None]]:
        with self._lock:
            spell = self._spell = self._spell or _Spell(self._patience)
            line = spell.bars.add_task(shorten(printable(title), 50), total=steps)
            spell.begin()
        try:
            yield lambda: spell.bars.advance(line)
        finally:
            with self._lock:
                if spell is self._spell and len(spell.bars.tasks) == 1:
                    self.close()
                spell.bars.remove_task(line)

    def close(self) -> None:
        with self._lock:
            if self._spell:
                self._patience -= self._spell.end()
                self._spell = None


class _Spell:
    """A time with tasks, a line for each. A thread draws them, since Ctrl-C cannot strike there."""

    def __init__(self, delay: float) -> None:
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn("{task.completed}/{task.total}"),
            TimeElapsedColumn(),
            disable=True,  # it only keeps the lines
        )
        self._is_over, self._start = threading.Event(), time.monotonic()
        self._thread = threading.Thread(target=self._draw, args=[delay], daemon=True)

    def begin(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def end(self) -> float:
        """Waits until the screen is clean, and gives the seconds that it has lasted."""
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join()
        return time.monotonic() - self._start

    def _draw(self, delay: float) -> None:
        if self._is_over.wait(max(delay, 0)):
            return
        with Live(
            self.bars,
            console=Console(file=sys.stderr),
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),  # what goes to a pipe must stay there
        ) as live:
            live.console.show_cursor()  # or a killed command would leave it hidden
            while not self._is_over.wait(_SECONDS_PER_FRAME):
                live.refresh()
