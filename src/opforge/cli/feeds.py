"""The option `--feed`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import click

from opforge.cli import npy
from opforge.cli.options import split_name
from opforge.data.arrays import Array
from opforge.errors import FormatError
from opforge.formats.request import Budget
from opforge.support.messages import brief, listing


class Feed(NamedTuple):
    name: str | None
    """None stands for each array of an .npz file, under its own name."""
    path: Path


def _parse(ctx: click.Context, option: click.Parameter, items: Iterable[str]) -> list[Feed]:
    feeds = []
    for item in items:
        if _is_npz(Path(item)) and ("=" not in item or Path(item).is_file()):
            feeds.append(Feed(None, Path(item)))
        else:
            name, file = split_name(item, "NAME=FILE.npy, NAME=FILE.npz or FILE.npz")
            feeds.append(Feed(name, Path(file)))
    return feeds


feed_option = click.option(
    "--feed",
    "feed_files",
    multiple=True,
    metavar="NAME=FILE.npy|FILE.npz",
    callback=_parse,
    help="Give data for a value, and cut the graph there. An .npz file gives each of its arrays "
    "by name. May be repeated.",
)


def read_feeds(feeds: Iterable[Feed], max_bytes: int) -> dict[str, Array]:
    found: dict[str, Array] = {}
    budget = Budget(max_bytes)
    for feed in feeds:
        for name, array in _read(feed, budget).items():
            if name in found:
                raise click.BadParameter(f"{brief(name)} is given twice", param_hint="--feed")
            found[name] = array
    return found


def _read(feed: Feed, budget: Budget) -> dict[str, Array]:
    name, path = feed
    if name and not _is_npz(path):
        return {name: npy.read_array(path)}
    with npy.opening_archive(path, budget) as archive:
        if name is None:
            return {key: archive.read(key) for key in archive.names}
        if name in archive.names or len(archive.names) == 1:
            return {name: archive.read(name if name in archive.names else archive.names[0])}
        held = listing(map(brief, archive.names)) or "nothing"
        raise FormatError(f"it has no array {brief(name)}, nor just one. It holds {held}")


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"
