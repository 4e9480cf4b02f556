"""The `opforge` command."""

from __future__ import annotations

from typing import Any

import click

from opforge.cli.browse import list_ops, show
from opforge.cli.check import check
from opforge.cli.graph_files import draw, inspect
from opforge.cli.publish import compat, docs, snapshot, stubs
from opforge.cli.run import run
from opforge.errors import OpForgeError
from opforge.messages import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (OpForgeError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="opforge")
def main() -> None:
    """Browse, check, document and run tensor ops."""


main.add_command(list_ops)
main.add_command(show)
main.add_command(check)
main.add_command(docs)
main.add_command(stubs)
main.add_command(snapshot)
main.add_command(compat)
main.add_command(run)
main.add_command(inspect)
main.add_command(draw)
