"""`opforge inspect`, `opforge draw` and `opforge convert`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from opforge.cli import options
from opforge.cli.loading import load_all, ops_option
from opforge.cli.terminal import echo, print_table
from opforge.errors import require
from opforge.formats import converting, files
from opforge.formats.atomic import replacing
from opforge.formats.missing import missing_ops_error
from opforge.graph.drawing import picture_of
from opforge.support import progress
from opforge.support.messages import brief, listing, plural, printable

_PICTURE_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
_QUICK_TO_LAY_OUT = 200


@click.command()
@options.file_argument
@options.signature_option
@ops_option
def inspect(path: Path, signature: str | None, sources: tuple[str, ...]) -> None:
    """Print a graph file's inputs, outputs and op counts, and the ops that are missing."""
    load_all(sources)
    summary = files.summarize(path, signature=signature)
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
@click.argument("source", metavar="IN", type=click.Path(path_type=Path))
@click.argument("target", metavar="OUT", type=click.Path(path_type=Path))
@options.inputs_option
@options.outputs_option
@options.signature_option
@ops_option
@options.max_bytes_option
def convert(
    source: Path, target: Path, outputs: tuple[str, ...], sources: tuple[str, ...], **rest: Any
) -> None:
    """Write a graph file or a SavedModel as a .pb, .pbtxt or .onnx file."""
    load_all(sources)
    with options.listing_inputs(source, rest["signature"], rest["inputs"]):
        converting.convert(source, target, outputs=outputs or None, **rest)
    echo(f"Wrote {target}")


@click.command()
@options.file_argument
@options.inputs_option
@options.outputs_option
@options.signature_option
@ops_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Write a .svg, .png, .pdf or .dot file. Without it, the DOT source is printed.",
)
@options.max_bytes_option
def draw(
    path: Path, outputs: tuple[str, ...], sources: tuple[str, ...], out: Path | None, **rest: Any
) -> None:
    """Draw a graph file with Graphviz. An op that is missing is a marked box."""
    if out and out.suffix.lower() not in _PICTURE_SUFFIXES:
        problem = f"the name must end in one of {', '.join(_PICTURE_SUFFIXES)}"
        raise click.BadParameter(problem, param_hint="--out")
    load_all(sources)
    with options.listing_inputs(path, rest["signature"], rest["inputs"]):
        sketch = files.sketch_file(path, outputs=outputs or None, **rest)
    picture, boxes = picture_of(sketch), sketch.all_boxes
    if missing := sorted({box.op for box in boxes if box.role == "missing"}):
        _note(f"Marked as missing: {listing(missing)}. `opforge inspect` says how to supply each.")
    if out is None:
        click.echo(picture.source, nl=False)
        return
    kind = out.suffix.lower().removeprefix(".")
    if kind != "dot" and len(boxes) > _QUICK_TO_LAY_OUT:
        hint = "--input and --output draw a part"
        _note(f"Laying out {len(boxes)} nodes, which may take minutes. {hint}.")
    content = picture.source.encode() if kind == "dot" else _render(picture, kind)
    with replacing(out) as file:
        file.write(content)


def _note(text: str) -> None:
    click.echo(printable(text), err=True)


def _render(picture: Any, kind: str) -> bytes:
    graphviz = require("graphviz", "draw")
    try:
        with progress.task("Laying out the picture"):
            content: bytes = picture.pipe(kind, quiet=True)
    except graphviz.ExecutableNotFound:
        raise click.ClickException(
            "this needs Graphviz's program `dot`. Install Graphviz, or write a .dot file"
        ) from None
    except graphviz.CalledProcessError as error:
        raise click.ClickException(f"Graphviz failed: {brief(error.stderr)}") from None
    return content
