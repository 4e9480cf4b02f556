import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from opforge.cli import main

OPS = """
    import opforge as of

    def declare(name):
        return of.register_op(name).attr("T: {int32, int64}").input("x: T[n]").output("y: T[n]")

    declare("Good").kernel(lambda x: print("[bold]chatter") or x, T="int32")
    declare("Crashes").kernel(lambda x: x - x.max())
    declare("BadSample").sample("text").kernel(lambda x: x)
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "checked_ops.py"
    path.write_text(textwrap.dedent(OPS))
    yield lambda *args: CliRunner().invoke(main, ["check", str(path), *args])
    sys.modules.pop("checked_ops", None)


def test_every_op_gets_a_row_and_each_fault_a_report(check):
    result = check()
    rows = {line.split()[0]: line for line in result.stdout.splitlines()[1:4]}
    assert "FAILED: declaration" in rows["BadSample"]
    assert "FAILED: crash" in rows["Crashes"]
    assert "no kernel for T = int64" in rows["Good"]
    assert "of.get_op('Crashes')(x=np.zeros((0,), 'int32'), T='int32')" in result.stdout
    assert result.stdout.endswith("1 op passed, 2 failed\n")
    assert result.exit_code == 1


def test_chosen_ops_alone_are_checked(check):
    result = check("Good", "--seed", "7")
    assert result.stdout.endswith("1 op passed, 0 failed\n")
    assert result.exit_code == 0


def test_what_kernels_print_stays_out_of_the_table(check):
    result = check("Good")
    assert "chatter" in result.stderr
    assert "chatter" not in result.stdout


def test_a_kernel_that_exits_does_not_end_the_run(check, tmp_path):
    with (tmp_path / "checked_ops.py").open("a") as file:
        file.write('import sys\ndeclare("Exits").kernel(lambda x: sys.exit(0))\n')
    result = check("Exits", "Good")
    assert result.stdout.endswith("1 op passed, 1 failed\n")
    assert result.exit_code == 1


def test_an_unknown_op_is_refused(check):
    result = check("Goood")
    assert "has no op 'Goood'. Did you mean 'Good'?" in result.stderr
    assert result.exit_code == 1


def test_the_example_passes_in_a_process_of_its_own():
    example = Path(__file__).parents[2] / "examples" / "rms_norm.py"
    command = [sys.executable, "-m", "opforge", "check", str(example)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[1].split()[::2] == ["RmsNorm", "ok"]
