"""`opforge build`."""

from __future__ import annotations

from pathlib import Path

import click

from opforge.cli.loading import load_ops
from opforge.cli.publish import check_output
from opforge.cli.terminal import echo
from opforge.formats.atomic import replacing
from opforge.publishing import building
from opforge.support.messages import brief, suggest


@click.command()
@click.argument("sources", metavar="MODULE_OR_FILE...", nargs=-1, required=True)
@click.option(
    "--for",
    "runtime",
    type=click.Choice(list(building.RUNTIMES)),
    required=True,
    help="The runtime that is to load the library.",
)
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=check_output,
    required=True,
    help="The file to write, such as libmy_ops.so.",
)
@click.option(
    "--op", "names", multiple=True, metavar="NAME", help="Build only this op. May be repeated."
)
def build(sources: tuple[str, ...], runtime: str, out: Path, names: tuple[str, ...]) -> None:
    """Write a library of compiled ops that needs no Python."""
    ops = list(dict.fromkeys(op for source in sources for op in load_ops(source)))
    known = [op.name for op in ops]
    for name in names:
        if name not in known:
            raise click.ClickException(f"there is no op {brief(name)}{suggest(name, known)}")
    wanted = [op for op in ops if not names or op.name in names]
    library = building.build(wanted, building.RUNTIMES[runtime])
    with replacing(out) as file:
        file.write(library.content)
    if out.suffix == ".so" and (module := out.with_suffix(".py")).exists():
        echo(f"Note: Python will import {out} in place of {module}. Name it lib{out.name}")
    for note in library.notes:
        echo(f"Note: {note}")
    echo(f"Wrote {out} for {runtime}, with {', '.join(library.names)}")
