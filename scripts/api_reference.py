"""Writes docs/api.md from the docstrings. `make docs` runs it.

The source is read and not run, so the page is the same whichever extras are installed.
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import griffe

from opforge.publishing import markdown

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"


class Task(NamedTuple):
    title: str
    pages: str
    """The pages of the manual that explain it."""
    names: str
    module: str = "opforge"

    @property
    def paths(self) -> list[str]:
        return [f"{self.module}.{name}" for name in self.names.split()]


TASKS = [
    Task("Declaring ops", "spec-language kernels", "register_op Op OpDef Shape"),
    Task("Finding ops", "kernels ops", "ops get_op Registry"),
    Task(
        "Kernels and devices",
        "kernels cuda",
        "OpKernel KernelContext Handle register_device register_operator",
    ),
    Task("Tensors and dtypes", "tensor", "Tensor DType as_dtype dtype_of shape_of constant_value"),
    Task("Compiled kernels", "compiled", "cpp"),
    Task("Layers", "tensor", "Operator Layer create_layer"),
    Task("Gradients", "gradients", "grad value_and_grad jvp gradients GradientContext"),
    Task(
        "Graphs",
        "graphs",
        "Graph placeholder constant name_scope control_dependencies device Session Node Value",
    ),
    Task("Functions and control flow", "functions", "trace cond while_loop Function"),
    Task("Rewriting graphs", "optimiser", "rewrite producer readers", "opforge.optimiser"),
    Task(
        "Files and versions",
        "files publishing",
        "load_graph save_graph load_op_list breaking_changes",
    ),
    Task(
        "ONNX",
        "onnx",
        "importer exporter Writer register_schema reference_ops Backend",
        "opforge.formats.onnx",
    ),
    Task("Other frameworks", "frameworks", "to_torch to_jax to_tensorflow", "opforge.bridges"),
    Task("Deploying a model", "deploying", "deployable"),
    Task("Testing an op", "testing", "check_op"),
    Task(
        "Reports and custom checks",
        "testing",
        "Report CheckError CHECKS Trial Fault",
        "opforge.testing",
    ),
    Task(
        "Errors",
        "kernels",
        "OpForgeError SpecError RegistrationError ValidationError DispatchError KernelError "
        "FormatError",
    ),
]

# A class lists its methods and properties, and those of its fields that have a docstring, but for
# names with a leading underscore and these, which only opforge itself calls.
PLUMBING = {
    "CheckError": "__init__",
    "DType": "__init__ dtype",
    "Fault": "is_direct",
    "Function": "is_pure",
    "Graph": (
        "add add_alias add_bound add_node add_source claim_prefix empty_like freeze own_node scope"
    ),
    "KernelContext": "__init__",
    "Node": "__init__ aliases blamed copy has_effects is_pinned placement position",
    "Op": (
        "__init__ binder choose decomposed family_launcher find gradient_rule kernel_table "
        "launcher memo parent select"
    ),
    "OpDef": (
        "attrs_by_name data_sizes flat_inputs free_attrs has_effects input_layout is_list "
        "may_vary nullable_attrs require results ticketed without_docs"
    ),
    "OpForgeError": "blame blame_unless_blamed",
    "Shape": "has_names",
    "Value": "__init__",
    "Writer": "__init__",
}

DEFAULTS = {"USUAL_DEVICE": "'cpu'"}
"""The values of the defaults that the source gives by name."""

INTRODUCTION = """\
# API reference

Look up a function or a class here. `of` stands for `opforge`, as in `import opforge as of`.
The standard ops have [a reference of their own](ops.md). `make docs` generates this page from the
docstrings."""

ALIASES = """\
| In a signature | Stands for |
| --- | --- |
| `Array` | a NumPy array |
| `DTypeLike` | anything that [`of.as_dtype`](#ofas_dtype) takes |
| `Size` | an int, or None for a size that is unknown |
| `NamedSize` | a `Size`, or the name of an unknown one |
| `ShapeLike` | a Shape, a list of `NamedSize`s, or None for an unknown rank |
| `Sizes` | an int or a list of ints |
| `F` | the function that is being decorated |
| `AttrDef` | a declared attr, with its `name`, `kind`, `is_list` and `default` |
| `Resolved` | the `attrs`, `input_types` and `output_types` of a call |
| `Kernel` | a registered kernel, with its `implementation`, `options` and `origin` |
| `Route` | a `kernel` and the `device` that it runs on |
| `Case` | a test call: its `op` and its `inputs` |
| `Failure` | the name of a `check`, a `message` and a `reproduction` |
| `DEFAULT_MAX_BYTES` | 2 GiB |"""


def load() -> griffe.Object | griffe.Alias:
    return griffe.load("opforge", search_paths=[ROOT / "src"], allow_inspection=False)


def render(package: griffe.Object | griffe.Alias) -> str:
    index = [
        (link(task.title), ", ".join(link(short(path)) for path in task.paths)) for task in TASKS
    ]
    blocks = [INTRODUCTION, markdown.table(["Task", "Names"], index), ALIASES]
    for task in TASKS:
        pages = ", ".join(f"[{page}.md]({page}.md)" for page in task.pages.split())
        blocks += [f"## {task.title}", f"In the manual: {pages}."]
        for path in task.paths:
            blocks += entry(short(path), find(package, path))
    return "\n\n".join(blocks) + "\n"


def find(package: griffe.Object | griffe.Alias, path: str) -> griffe.Object:
    return definition(package.modules_collection[path])


def definition(item: griffe.Object | griffe.Alias) -> griffe.Object:
    return item.final_target if isinstance(item, griffe.Alias) else item


def entry(name: str, item: griffe.Object) -> Iterator[str]:
    yield f"### {markdown.code(name)}"
    listed = members(item)
    called = listed.pop("__init__", item)
    if isinstance(called, griffe.Function):
        yield markdown.code_block(wrapped_signature(item.name, called), "python")
    yield from description(item)
    if called is not item and called.docstring:
        yield from description(called)
    for member in listed.values():
        first, *rest = description(member)
        body = "\n\n".join([f"{markdown.code(outline(item.name, member))}<br>\n{first}", *rest])
        yield "- " + textwrap.indent(body, "  ").lstrip()


def members(item: griffe.Object) -> dict[str, griffe.Object]:
    """Those of a private base, such as Op's Builder, count as the class's own."""
    if not isinstance(item, griffe.Class):
        return {}
    exported = {name for task in TASKS for name in task.names.split()}
    owners = [*(base for base in item.mro()[::-1] if base.name not in exported), item]
    found = {name: definition(member) for owner in owners for name, member in owner.members.items()}
    return {
        name: member
        for name, member in found.items()
        if (name == "__init__" or not name.startswith("_"))
        and name not in PLUMBING.get(item.name, "").split()
        and (member.is_function or "property" in member.labels or member.docstring)
    }


def description(item: griffe.Object) -> Iterator[str]:
    if not (item.docstring and item.docstring.value):
        raise ValueError(f"{item.path} has no docstring. Write one, or see PLUMBING in {__file__}")
    return markdown.document(item.docstring.value)


def outline(owner: str, member: griffe.Object) -> str:
    """A member in one line. It starts with a dot, unless it is called on the class itself."""
    is_on_class = member.labels & {"staticmethod", "classmethod"}
    name = f"{owner if is_on_class else ''}.{member.name}"
    if isinstance(member, griffe.Function):
        if any(str(decorator.value) == "cached_property" for decorator in member.decorators):
            return f"{name}: {member.returns}"  # griffe does not know opforge's own decorator
        return f"{name}({', '.join(parameters(member))}){result(member)}"
    annotation = getattr(member, "annotation", None)
    return f"{name}: {annotation}" if annotation else name


def wrapped_signature(name: str, function: griffe.Function) -> str:
    parts = parameters(function)
    line = f"{name}({', '.join(parts)}){result(function)}"
    if len(line) <= 100:
        return line
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), f"){result(function)}"])


def parameters(function: griffe.Function) -> list[str]:
    kinds = griffe.ParameterKind
    given = [p for p in function.parameters if p.name not in ("self", "cls")]
    parts: list[str] = []
    for parameter in given:
        if parameter.kind is kinds.keyword_only and not any(p.startswith("*") for p in parts):
            parts.append("*")
        stars = "*" * (parameter.kind is kinds.var_positional)
        stars += "**" * (parameter.kind is kinds.var_keyword)
        value = DEFAULTS.get(str(parameter.default), parameter.default)
        default = "" if stars or value is None else f" = {value}"
        parts.append(f"{stars}{parameter.name}: {parameter.annotation}{default}")
    if positional_only := sum(p.kind is kinds.positional_only for p in given):
        parts.insert(positional_only, "/")
    return parts


def result(function: griffe.Function) -> str:
    """The return annotation, as a caller sees it."""
    if any(str(decorator.value).endswith("contextmanager") for decorator in function.decorators):
        return " -> " + str(function.returns).replace("Iterator", "AbstractContextManager")
    return "" if function.name == "__init__" else f" -> {function.returns}"


def short(path: str) -> str:
    module, _, name = path.rpartition(".")
    return f"of.{name}" if module == "opforge" else path


def link(heading: str) -> str:
    """To a heading of this page, by the anchor that GitHub gives it."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading.rpartition('.')[2]}](#{anchor})"


if __name__ == "__main__":
    PAGE.write_text(render(load()), encoding="utf-8", newline="\n")
