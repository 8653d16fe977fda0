"""What a command imports decides how soon it answers."""

import subprocess
import sys

from click.testing import CliRunner

from turnstop.cli.main import COMMANDS, main


def imported_by(home, *words, **variables):
    """The top-level packages that the command imports."""
    script = (
        "import atexit, sys; before = set(sys.modules); from turnstop.__main__ import run;"
        "atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr)); run()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *words], env={"HOME": home, **variables}, input=b"", capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return {name.partition(".")[0] for name in done.stderr.decode().split()}


def test_the_help_imports_nothing_heavy(tmp_path):
    found = imported_by(tmp_path, "--help")
    assert found - sys.stdlib_module_names == {"click", "turnstop"}
    assert "asyncio" not in found


def test_every_command_in_the_help_exists():
    listed = CliRunner().invoke(main, ["--help"]).stdout
    for name in COMMANDS:
        assert f"\n  {name} " in listed
        assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0
