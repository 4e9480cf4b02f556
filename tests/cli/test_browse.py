import sys

import pytest
from click.testing import CliRunner

from opforge.cli import main

SOURCE = """\
import opforge as of
print("loading")
My = of.register_op("MyOp").attr("T: type").input("x: T").doc("[bold]Loud\\x1b[2J[/bold]")
@My.kernel(T="float", priority=2)
def my_kernel(x): ...
"""
OPTIONAL = r"""
import opforge as of
My = of.register_op("My").attr("k: int = None", doc="A limit.")
My.input("b: float?", doc="[bold]a\x1b[2J\nb").input("x: float")
"""


@pytest.fixture
def opforge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "browsed.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    yield lambda *args: CliRunner().invoke(main, args)
    for name in ("browsed", "broken"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["MyOp", "my_op"])
def test_show_gives_signature_places_and_kernels(opforge, name):
    output = opforge("show", name, "--ops", "browsed.py").stdout
    assert output.startswith("MyOp(x, *, T=None, name=None)")
    assert "Declared at browsed.py:3" in output
    last = "my_kernel cpu T in {float}, priority 2 browsed.py:4"
    assert output.splitlines()[-1].split() == last.split()


@pytest.mark.parametrize("source", ["browsed.py", "browsed"])
def test_list_keeps_docs_as_text(opforge, source):
    _, row = opforge("list", source).stdout.splitlines()
    assert row.split() == ["MyOp", "my_op", "cpu", r"[bold]Loud\x1b[2J[/bold]"]


def test_show_gives_optional_arguments_and_their_docs(opforge, tmp_path):
    (tmp_path / "browsed.py").write_text(OPTIONAL)
    assert opforge("show", "My", "--ops", "browsed.py").stdout.splitlines()[:11] == [
        "My(b=None, x=<required>, k=None, *, name=None)",
        "",
        "Inputs:",
        "    b: float?",
        r"        [bold]a\x1b[2J",
        "        b",
        "    x: float",
        "",
        "Attrs:",
        "    k: int = None",
        "        A limit.",
    ]


def test_list_alone_has_the_standard_ops(opforge):
    assert "threshold_relu" in opforge("list").stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["show", "Sigmiod"], "Did you mean 'Sigmoid'?"),
        (["list", "absent.py"], "there is no file 'absent.py'"),
        (["list", "absent"], "there is no module 'absent'"),
        (["list", "json"], "declares no ops"),
        (["list", "broken.py"], "line 1, in <module>\n    import absent"),
    ],
)
def test_errors(opforge, tmp_path, args, message):
    (tmp_path / "broken.py").write_text("import absent")
    result = opforge(*args)
    assert result.exit_code == 1
    assert message in result.stderr


def test_show_gives_residuals_and_derivatives(opforge, tmp_path):
    (tmp_path / "browsed.py").write_text(
        "import opforge as of\n"
        "My = of.register_op('My').input('x: float').output('y: float').saves().linear('x')\n"
        "My.residual('mask: bool', doc='What was kept.').gradient_kernel(lambda ctx, dy: dy)\n"
    )
    assert opforge("show", "My", "--ops", "browsed.py").stdout.split("\n\n")[3:5] == [
        "Residuals:\n    mask: bool\n        What was kept.",
        "Derivatives:\n    reverse mode and forward mode\n    linear in x\n"
        "    saves no input or output\n    keeps mask from its kernel",
    ]


def test_show_gives_each_callers_order_of_kernels(opforge, tmp_path):
    (tmp_path / "browsed.py").write_text(
        "import opforge as of\n"
        "My = of.register_op('My').input('x: float').output('y: float')\n"
        "@My.kernel\n"
        "def plain(x): ...\n"
        "@My.kernel(library='array_api')\n"
        "def formula(x): ...\n"
        "@My.kernel(library='torch', device='cuda')\n"
        "def triton(x): ...\n"
    )
    rows = opforge("show", "My", "--ops", "browsed.py").stdout.splitlines()[-4:]
    assert [" ".join(row.split()) for row in rows] == [
        "NumPy plain, then formula or triton on cuda",
        "PyTorch triton on cuda, then formula, then plain",
        "JAX formula, then plain or triton on cuda",
        "TensorFlow formula, then plain or triton on cuda",
    ]
