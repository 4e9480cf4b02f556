"""`opforge docs`, `opforge stubs`, `opforge snapshot` and `opforge compat`."""

from __future__ import annotations

from pathlib import Path

import click

from opforge.cli.loading import load_module, load_ops
from opforge.cli.terminal import echo
from opforge.errors import FormatError
from opforge.formats.atomic import replacing
from opforge.publishing.compatibility import breaking_changes
from opforge.publishing.reference import reference_page
from opforge.publishing.snapshots import by_name, dump_snapshot, load_snapshot
from opforge.publishing.stubs import module_stub
from opforge.support.messages import plural


def check_output(ctx: click.Context, option: click.Parameter, path: Path | None) -> object:
    if path and path.suffix == ".py":
        raise click.BadParameter(f"{str(path)!r} is the name of a Python source file")
    if path and path.exists() and not path.is_file():
        raise click.BadParameter(f"{str(path)!r} is not a regular file")
    return path


source_argument = click.argument("source", metavar="MODULE_OR_FILE")
output_option = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=check_output,
    help="Write to this file instead of standard output.",
)


@click.command()
@source_argument
@output_option
def docs(source: str, output: Path | None) -> None:
    """Write a Markdown reference of a module's ops."""
    _write(reference_page(load_module(source).__name__, load_ops(source)), output)


@click.command()
@source_argument
@output_option
def stubs(source: str, output: Path | None) -> None:
    """Write a .pyi for a module, with each op's parameters.

    Editors and type checkers find it beside the module: opforge stubs my_ops.py -o my_ops.pyi
    """
    _write(module_stub(load_module(source)), output)


@click.command()
@source_argument
@output_option
def snapshot(source: str, output: Path | None) -> None:
    """Record a module's declarations as JSON, for `opforge compat`."""
    _write(dump_snapshot(op.op_def for op in load_ops(source)), output)


@click.command()
@source_argument
@click.argument(
    "path", metavar="SNAPSHOT", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
def compat(source: str, path: Path) -> None:
    """List the changes since a snapshot that break saved graphs.

    The exit status is 1 if there are any.
    """
    try:
        old = load_snapshot(path.read_bytes())
    except FormatError as error:
        raise FormatError(f"cannot read the snapshot {str(path)!r}: {error}") from error
    ops = load_ops(source)
    new = dict(zip(by_name(op.op_def for op in ops), ops, strict=True))
    changes = [
        f"{name}: {change}"
        for name in old
        for change in (
            breaking_changes(old[name], new[name]) if name in new else ["it was removed"]
        )
    ]
    for change in changes:
        echo(change)
    if added := [name for name in new if name not in old]:
        echo(f"Not in the snapshot yet: {', '.join(added)}")
    echo(f"{plural(len(changes), 'breaking change')} in {plural(len(old), 'op')}")
    if changes:
        raise SystemExit(1)


def _write(text: str, output: Path | None) -> None:
    """In UTF-8 and with plain line ends, whatever the platform."""
    if output is None:
        click.echo(text.encode(), nl=False)
    else:
        with replacing(output) as file:
            file.write(text.encode())
