"""The `opforge` command."""

from __future__ import annotations

from typing import Any

import click

from opforge.cli.browse import list_ops, show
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
