"""A Python like this one, but with an old SQLite from conda-forge.

    python -m tests.support.old_sqlite 3.34.0 [PYTEST ARGUMENTS]    runs the tests with that Python

It is a small virtual environment that shares this one's packages. The choice of SQLite is part of
that environment, so it holds for every server and agent, whatever variables a test gives them.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

LIBRARIES = Path(__file__).parents[2] / "build/sqlite"
OTHER_ENVIRONMENTS = ("/others/bin/", "/venv/bin/")
_LOADER = """
import ctypes, importlib.util, sys

# The old library supplies every function that it has. Python's module was built for the usual
# library, which supplies the rest, such as sqlite3_serialize. Surefoot calls none of those.
for library in {libraries!r}:
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
spec = importlib.util.spec_from_file_location("_sqlite3", {module!r})
sys.modules["_sqlite3"] = module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
"""


def library(version):
    return LIBRARIES / version / "lib/libsqlite3.so.0"


def loaded_libraries(pid):
    """The SQLite libraries that a process has loaded."""
    return {each.path for each in psutil.Process(pid).memory_maps() if "/libsqlite3." in each.path}


def assert_loaded(version, pid):
    """Check a server's process. The loader above always puts the old library first.

    Servers that Snakemake starts, and those of an earlier release, have their own environments.
    """
    with suppress(psutil.NoSuchProcess):
        if any(name in psutil.Process(pid).cmdline()[0] for name in OTHER_ENVIRONMENTS):
            return
        loaded = loaded_libraries(pid)
        assert not loaded or str(library(version).resolve()) in loaded, loaded


def make_python(version, folder):
    """Make the environment in `folder`, and return its `bin` directory."""
    import sqlite3  # noqa: F401 (This loads the usual library.)

    venv.create(folder, symlinks=True, clear=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    usual = [each for each in loaded_libraries(os.getpid()) if "/build/sqlite/" not in each]
    libraries = [str(library(version)), *usual]
    (loader := folder / "loader").mkdir()
    (loader / "_sqlite3.py").write_text(
        _LOADER.format(libraries=libraries, module=find_spec("_sqlite3").origin)
    )
    lines = [f"import sys; sys.path.insert(0, {str(loader)!r})"]
    lines += [f"import site; site.addsitedir({str(Path(psutil.__file__).parents[1])!r})"]
    (packages / "old_sqlite.pth").write_text("\n".join(lines) + "\n")
    own, programs = Path(sys.executable).parent, folder / "bin"
    for script in own.iterdir():
        if script.name == "surefoot":
            (programs / "surefoot").write_text(script.read_text().replace(str(own), str(programs)))
            (programs / "surefoot").chmod(0o755)
        elif not (programs / script.name).exists():
            (programs / script.name).symlink_to(script)
    return programs


def main(version, *arguments):
    if not library(version).exists():
        sys.exit(f"SQLite {version} is not in {LIBRARIES}: run .ci/install-sqlite {version}")
    folder = Path(tempfile.mkdtemp(prefix="sqlite-", dir=sys.prefix))
    try:
        folder.chmod(0o755)  # Some tests run Surefoot as another user.
        python = make_python(version, folder) / "python"
        return subprocess.call([python, "-m", "pytest", f"--sqlite={version}", *arguments])
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
