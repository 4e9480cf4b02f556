"""Output in which users' text stays text: neither markup nor control characters act."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opforge.support.messages import printable


def echo(text: str) -> None:
    click.echo(printable(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    # In a pipe, one row stays one line, for grep.
    Console(width=None if Console().is_terminal else 10_000).print(table)
