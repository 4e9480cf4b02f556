"""Runs the `opforge` command, in this process or on a terminal, and reads what it draws."""

import contextlib
import json
import os
import pty
import select
import shlex
import subprocess
import sys

import graphviz
import numpy as np
from click.testing import CliRunner

from opforge.cli import main


def invoke(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def output(line):
    result = invoke(line)
    assert result.exit_code == 0, result.output
    return result.stdout


def error(line):
    result = invoke(line)
    assert result.exit_code != 0, result.output
    return result.stderr


def results(line):
    output(f"{line} --out results.npz")
    with np.load("results.npz") as archive:
        return {name: archive[name].tolist() for name in archive}


class Picture:
    """What Graphviz makes of DOT source. A node or a cluster is known by its lines of text."""

    def __init__(self, source):
        drawn = json.loads(graphviz.Source(source).pipe(format="json"))
        objects = {item["_gvid"]: item for item in drawn["objects"]}
        titles = {key: " | ".join(_lines(item)) for key, item in objects.items()}
        self.marked = sorted(
            titles[k] for k, x in objects.items() if "dashed" in x.get("style", "")
        )
        self.nodes = [titles[key] for key, item in objects.items() if "pos" in item and titles[key]]
        self.clusters = [
            (titles[key], [titles[node] for node in item["nodes"] if titles[node]])
            for key, item in objects.items()
            if "nodes" in item
        ]
        self.edges = [
            (titles[edge["tail"]], "".join(_lines(edge)), titles[edge["head"]])
            for edge in drawn.get("edges", ())
        ]


def _lines(item):
    return [step["text"].strip() for step in item.get("_ldraw_", ()) if step["op"] == "T"]


class Terminal:
    """The command in a process of its own, whose stderr is a terminal."""

    def __init__(self, line):
        self._screen, end = pty.openpty()
        self.shown = b""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "opforge", *shlex.split(line)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=end,
            env={**os.environ, "TERM": "xterm", "COLUMNS": "100"},
        )
        os.close(end)

    def read_until(self, text=None):
        """Or until the process ends."""
        with contextlib.suppress(OSError):
            while text is None or text.encode() not in self.shown:
                assert select.select([self._screen], [], [], 120)[0], self.shown
                if not (part := os.read(self._screen, 4096)):
                    break
                self.shown += part
        assert text is None or text.encode() in self.shown

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.__exit__(*exception)
        os.close(self._screen)
