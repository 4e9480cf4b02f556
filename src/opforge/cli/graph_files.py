"""`opforge inspect` and `opforge draw`, and the options of all commands that take a graph file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import click

from opforge.cli.loading import load_all, ops_option
from opforge.cli.terminal import echo, print_table
from opforge.errors import require
from opforge.formats.atomic import replacing
from opforge.formats.files import load_graph, summarize
from opforge.formats.missing import missing_ops_error
from opforge.formats.request import DEFAULT_MAX_BYTES
from opforge.graph.graph import Graph
from opforge.support.messages import brief, plural

_PICTURE_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
_QUICK_TO_LAY_OUT = 200

file_argument = click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
max_bytes_option = click.option(
    "--max-bytes",
    type=click.IntRange(min=0),
    default=DEFAULT_MAX_BYTES,
    show_default=True,
    metavar="N",
    help="Refuse a file whose constants would take more memory than this.",
)


def named(ctx: click.Context, option: click.Parameter, items: Iterable[str]) -> dict[str, str]:
    """Read the `NAME=...` of a repeated option."""
    found: dict[str, str] = {}
    for item in items:
        name, _, value = item.partition("=")
        if not (name and value):
            raise click.BadParameter(f"write {option.metavar}, not {brief(item)}")
        if name in found:
            raise click.BadParameter(f"{brief(name)} is given twice")
        found[name] = value
    return found


@click.command()
@file_argument
@ops_option
def inspect(path: Path, sources: tuple[str, ...]) -> None:
    """Print a graph file's inputs, outputs and op counts, and the ops that are missing."""
    load_all(sources)
    summary = summarize(path)
    echo(f"{summary.format}, {plural(sum(summary.op_counts.values()), 'node')}")
    missing = {op.name for op in summary.missing}
    counts = sorted(summary.op_counts.items(), key=lambda item: (-item[1], item[0]))
    tables = {
        ("Input", "Type"): summary.inputs,
        ("Output", "Type"): summary.outputs,
        ("Op", "Nodes"): [(op, f"{n}, missing" if op in missing else n) for op, n in counts],
    }
    for headings, rows in tables.items():
        if rows:
            echo("")
            print_table(headings, rows)
    if summary.missing:
        echo(f"\nIt cannot be loaded whole: {missing_ops_error(summary.missing)}")


@click.command()
@file_argument
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=DTYPE",
    callback=named,
    help="Leave out what comes before this value. May be repeated.",
)
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME",
    help="Draw only what this value needs. May be repeated.",
)
@ops_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write a .svg, .png, .pdf or .dot file. Without it, the DOT source is printed.",
)
@max_bytes_option
def draw(
    path: Path,
    inputs: dict[str, str],
    outputs: tuple[str, ...],
    sources: tuple[str, ...],
    out: Path | None,
    max_bytes: int,
) -> None:
    """Draw a graph file with Graphviz."""
    if out and out.suffix.lower() not in _PICTURE_SUFFIXES:
        problem = f"the name must end in one of {', '.join(_PICTURE_SUFFIXES)}"
        raise click.BadParameter(problem, param_hint="--out")
    load_all(sources)
    graph = load_graph(path, inputs=inputs, outputs=outputs or None, max_bytes=max_bytes)
    if out is None:
        click.echo(graph.draw().source, nl=False)
        return
    kind = out.suffix.lower().removeprefix(".")
    if kind != "dot" and len(graph) > _QUICK_TO_LAY_OUT:
        hint = "--input and --output draw a part"
        click.echo(f"Laying out {len(graph)} nodes, which may take minutes. {hint}.", err=True)
    content = _render(graph, kind)
    with replacing(out) as file:
        file.write(content)


def _render(graph: Graph, kind: str) -> bytes:
    graphviz, picture = require("graphviz", "draw"), graph.draw()
    try:
        content: bytes = (
            picture.source.encode() if kind == "dot" else picture.pipe(kind, quiet=True)
        )
    except graphviz.ExecutableNotFound:
        raise click.ClickException(
            "this needs Graphviz's program `dot`. Install Graphviz, or write a .dot file"
        ) from None
    except graphviz.CalledProcessError as error:
        raise click.ClickException(f"Graphviz failed: {brief(error.stderr)}") from None
    return content
