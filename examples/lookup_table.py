"""A lookup table: three ops that pass a Python dict to each other in a Handle."""

import numpy as np

import opforge as of

CreateTable = (
    of.register_op("CreateTable")
    .output("table: resource", doc="A table from words to ids, empty at first.")
    .doc("Each eager call gives a new table. A node gives the same one on every run of a Session.")
)

InsertInTable = (
    of.register_op("InsertInTable")
    .input("table: resource")
    .input("words: string[n]")
    .input("ids: int64[n]", doc="Each replaces any id that its word had.")
    .doc("Adds words to a table.")
)

FindInTable = (
    of.register_op("FindInTable")
    .input("table: resource")
    .input("words: string[n]")
    .input("default: int64[]?", doc="The id of an unknown word. Without it, one is an error.")
    .output("ids: int64[n]")
    .doc("Looks words up in a table.")
)


@CreateTable.kernel
class Create(of.OpKernel):
    """A Session keeps one instance for each node, and so the table lasts from run to run."""

    def __init__(self, ctx: of.KernelContext) -> None:
        self.table = of.Handle({})

    def compute(self, ctx: of.KernelContext) -> None:
        ctx.set_output("table", self.table)


@InsertInTable.kernel
def insert(table, words, ids):
    table.value.update(zip(words, ids, strict=True))


@FindInTable.kernel
def find(table, words, default):
    ids = table.value
    return np.array([ids[x] if default is None else ids.get(x, default) for x in words], np.int64)


def eagerly() -> None:
    table = CreateTable()
    InsertInTable(table, ["cat", "dog"], [1, 2])
    print(FindInTable(table, ["dog", "cat"]))
    print(FindInTable(table, ["dog", "emu"], default=-1))
    print(FindInTable(CreateTable(), ["dog", "emu"], default=-1))  # another table


def in_a_graph() -> None:
    with of.Graph() as graph:
        table = CreateTable()
        words, ids = of.placeholder("string", [None]), of.placeholder("int64", [None])
        inserted = InsertInTable(table, words, ids)
        # No value flows from the insertion to the search, so their order has to be stated.
        with of.control_dependencies([inserted]):
            found = FindInTable(table, ["cat", "dog", "emu"], default=-1)

    session = of.Session(graph)
    session.run([], {words: ["cat"], ids: [1]}, targets=[inserted])
    print(session.run(found, {words: ["emu"], ids: [3]}))  # the cat is still there


if __name__ == "__main__":
    eagerly()
    in_a_graph()
