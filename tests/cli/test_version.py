from importlib import metadata

from click.testing import CliRunner

from opforge.cli import main


def test_the_version_is_that_of_the_installed_distribution():
    result = CliRunner().invoke(main, ["--version"])
    assert result.exit_code == 0
    assert result.output == f"opforge, version {metadata.version('opforge')}\n"
