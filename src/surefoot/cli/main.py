"""The entry point. It loads little, so that a server which is needed can load at the same time."""

import gc
import io
import os
import sys

from surefoot.errors import INTERRUPTED

# Modules last, and jobs are freed by their reference counts: searching them often is wasted.
_OBJECTS_PER_COLLECTION = 100_000


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION, 1, 1)
    try:
        _mend_streams()
        if sys.argv[1:2] == ["run"] and not os.environ.get("SUREFOOT_SERVER"):
            _prepare_server()
        from surefoot.cli.commands import cli

        cli(prog_name="surefoot")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # Else the interpreter searches every module for garbage as it exits.


def _mend_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # Closed by the caller: a socket must not take its number.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        encoding = "utf-8" if stream.encoding == "ascii" else None  # As jobs get their values.
        stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _prepare_server() -> None:
    from surefoot.home import Home

    if not os.path.exists((home := Home.from_environment()).socket):
        from surefoot.client.autostart import prepare_server

        prepare_server(home)
