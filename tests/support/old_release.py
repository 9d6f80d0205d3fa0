"""Release 0.1, installed from the repository's own history."""

import copy
import subprocess
import venv
from pathlib import Path

import click

from tests.support.needs import need

COMMIT = "0b8e171"
_REPOSITORY = Path(__file__).parents[2]
_SCRIPT = "#!{python}\nimport sys\nfrom surefoot.cli.main import main\nsys.exit(main())\n"


def install(folder):
    """Return its `surefoot` command. It borrows this environment's dependencies."""
    archive = subprocess.run(
        ["git", "archive", COMMIT, "src"], cwd=_REPOSITORY, capture_output=True
    )
    need(archive.returncode == 0, f"needs commit {COMMIT} in the git history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    venv.create(folder / "venv", symlinks=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    # `addsitedir` also runs this environment's .pth files. Those files slow each command's start,
    # so a benchmark is fair only if both versions run them.
    # It has the usual SQLite even when the tests run with an old one, which it cannot use.
    borrow = f"import site; site.addsitedir({str(Path(click.__file__).parents[1])!r})"
    (packages / "release.pth").write_text(f"{folder}/src\n{borrow}\n")
    command = folder / "venv/bin/surefoot"
    command.write_text(_SCRIPT.format(python=folder / "venv/bin/python"))
    command.chmod(0o755)
    assert subprocess.check_output([command, "--version"], text=True) == "surefoot 0.1.0\n"
    return str(command)


def using(sf, command):
    """The same user, home and project, with another installation of Surefoot."""
    other = copy.copy(sf)
    other.command = command
    return other
