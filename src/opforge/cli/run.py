"""`opforge run`."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from opforge.cli import npy, options
from opforge.cli.feeds import Feed, feed_option, read_feeds
from opforge.cli.loading import load_all, ops_option
from opforge.cli.terminal import echo, print_table
from opforge.data import arrays
from opforge.data.dtypes import DType
from opforge.data.shapes import Shape
from opforge.errors import ValidationError
from opforge.formats.files import load_graph, summarize
from opforge.session.plan import Step
from opforge.session.session import Session
from opforge.support.messages import brief


class _Profile:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, list[float]] = defaultdict(list)

    def watch(self, steps: Iterable[Step]) -> Iterator[Step]:
        """A step runs between being handed out and the request for the next."""
        for step in steps:
            start = time.perf_counter()
            yield step
            self._seconds[step.node.op.name].append(time.perf_counter() - start)

    def print(self) -> None:
        rows = [(op, len(times), sum(times)) for op, times in self._seconds.items()]
        rows.sort(key=lambda row: -row[2])
        total = sum(seconds for _, _, seconds in rows)
        rows.append(("total", sum(count for _, count, _ in rows), total))
        print_table(
            ("Op", "Nodes", "Time (ms)", "Share"),
            [(op, n, f"{s * 1e3:.3f}", f"{s / (total or 1):.1%}") for op, n, s in rows],
        )


@click.command()
@options.file_argument
@feed_option
@click.option(
    "--fetch",
    "fetches",
    multiple=True,
    metavar="NAME",
    help="Compute this value, and not the graph's outputs. May be repeated.",
)
@options.signature_option
@ops_option
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.npz",
    help="Write the results here, and print only their types.",
)
@click.option("--profile", "shows_profile", is_flag=True, help="Print the time that each op took.")
@click.option("--plan", "shows_plan", is_flag=True, help="Print the steps and their kernels.")
@click.option("--no-optimise", is_flag=True, help="Run each node as the file has it.")
@options.max_bytes_option
def run(
    path: Path,
    feed_files: list[Feed],
    fetches: tuple[str, ...],
    signature: str | None,
    sources: tuple[str, ...],
    out: Path | None,
    shows_profile: bool,
    shows_plan: bool,
    no_optimise: bool,
    max_bytes: int,
) -> None:
    """Run a graph file or a SavedModel."""
    if out and out.suffix.lower() != ".npz":
        raise click.BadParameter("the name must end in .npz", param_hint="--out")
    load_all(sources)
    feeds, summary = read_feeds(feed_files, max_bytes), summarize(path, signature=signature)
    names = fetches or [output.name for output in summary.outputs]
    if not names:
        raise click.UsageError("the graph has no outputs of its own, so name one with --fetch")
    with options.listing_inputs(path, signature, list(feeds)):
        for name in feeds:
            _refuse_handle(name, summary.dtype_of(name), "no .npy file can hold")
        feeds = {name: npy.restored(array, summary.dtype_of(name)) for name, array in feeds.items()}
        inputs = {name: array.dtype for name, array in feeds.items()}
        graph = load_graph(
            path, inputs=inputs, outputs=names, max_bytes=max_bytes, signature=signature
        )
    for name in names:
        if name not in graph or graph.node(name).outputs:
            advice = "cannot be printed or stored. Name other values with --fetch"
            _refuse_handle(name, graph.value(name).dtype, advice)

    session, profile = Session(graph, optimise=not no_optimise), _Profile()
    if shows_plan:
        echo(session.explain(list(names), feeds) + "\n")
    fetched = session._run({name: name for name in names}, feeds, (), profile.watch)
    results = {
        name: graph.value(name).node.device.to_numpy(result)
        for name, result in fetched.items()
        if result is not None  # a node without outputs is run for its effects
    }
    if out:
        npy.write_arrays(out, results)
    for name, array in results.items():
        echo(f"{name}: {arrays.dtype_of(array)}{Shape(array.shape)}")
        if not out:
            echo(str(array))
    if shows_profile:
        echo("")
        profile.print()


def _refuse_handle(name: str, dtype: DType | None, why: str) -> None:
    if dtype and dtype.kind == "opaque":
        raise ValidationError(f"{brief(name)} is a {dtype}, so its value is a Handle, which {why}")
