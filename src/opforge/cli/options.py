"""What the commands that take a graph file have in common."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from opforge.errors import OpForgeError
from opforge.formats.files import summarize
from opforge.formats.request import DEFAULT_MAX_BYTES
from opforge.formats.summary import Summary
from opforge.support.messages import brief, listing, printable

_SHAPED = re.compile(r"([^[]*)\[([^][]*)\]")


def split_name(item: str, form: str) -> tuple[str, str]:
    name, _, value = item.partition("=")
    if not (name and value):
        raise click.BadParameter(f"write {form}, not {brief(item)}")
    return name, value


def _read_cuts(ctx: click.Context, option: click.Parameter, items: Iterable[str]) -> dict[str, Any]:
    cuts: dict[str, Any] = {}
    for item in items:
        name, type_ = split_name(item, "NAME=DTYPE, or as in 'x=float32[batch, 3]'")
        if name in cuts:
            raise click.BadParameter(f"{brief(name)} is given twice")
        parts = _SHAPED.fullmatch(type_)
        cuts[name] = (parts[1], _read_shape(parts[2].strip())) if parts else type_
    return cuts


def _read_shape(text: str) -> list[int | str | None] | None:
    """As `inspect` prints one."""
    if text == "...":
        return None
    sizes: list[int | str | None] = []
    for word in map(str.strip, text.split(",") if text else ()):
        if word in ("?", "None", "-1"):
            sizes.append(None)
        elif re.fullmatch(r"[0-9]{1,19}", word):
            sizes.append(int(word))
        elif word.isidentifier():
            sizes.append(word)
        else:
            raise click.BadParameter(f"a size is a number, a name or ?, not {brief(word)}")
    return sizes


file_argument = click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
signature_option = click.option(
    "--signature", metavar="NAME", help="Of a SavedModel, in place of serving_default."
)
inputs_option = click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=DTYPE",
    callback=_read_cuts,
    help="Leave out what comes before this value. A shape may follow, as in 'x=float32[?, 3]'. "
    "May be repeated.",
)
outputs_option = click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="NAME",
    help="Keep only what this value needs. May be repeated.",
)
max_bytes_option = click.option(
    "--max-bytes",
    type=click.IntRange(min=0),
    default=DEFAULT_MAX_BYTES,
    show_default=True,
    metavar="N",
    help="Refuse a file whose arrays would take more memory than this.",
)


@contextmanager
def listing_inputs(path: Path, signature: str | None, names: Collection[str]) -> Iterator[None]:
    """Have an error list the file's inputs, if one of the `names` seems not to be in the file."""
    try:
        yield
    except OpForgeError as error:
        with suppress(OpForgeError):
            summary = summarize(path, signature=signature) if names else None
            if summary and not all(_is_known(name, summary) for name in names):
                inputs = (f"{brief(x.name)} ({x.description})" for x in summary.inputs)
                message = f"{error}\nThe file's inputs are: {listing(inputs, 4000) or 'none'}"
                raise click.ClickException(printable(message)) from error
        raise


def _is_known(name: str, summary: Summary) -> bool:
    with suppress(OpForgeError):
        return any(x.name == name for x in summary.inputs) or bool(summary.dtype_of(name))
    return False
