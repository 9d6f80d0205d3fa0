"""The entry point of the `surefoot` command.

It imports very little, so that a server, if one is needed, can start while the rest of the CLI
loads.
"""

import gc
import io
import os
import sys

from surefoot.errors import INTERRUPTED

# Run the garbage collector rarely. Modules live until exit and reference counting frees jobs, so
# frequent collections would only waste time.
_OBJECTS_PER_COLLECTION = 100_000


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION, 1, 1)
    try:
        _prepare_streams()
        if sys.argv[1:2] == ["run"]:
            _prepare_server()
        from surefoot.cli.dispatch import cli

        cli(prog_name="surefoot")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # Otherwise Python scans every module for garbage when it exits.


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        # The caller closed this stream. Reopen it, so that a socket cannot get its file descriptor.
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        # Use UTF-8 instead of ASCII, because jobs also get their values in UTF-8.
        encoding = "utf-8" if stream.encoding == "ascii" else None
        stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _prepare_server() -> None:
    from surefoot.client.server_choice import is_remote
    from surefoot.home import Home

    if not is_remote() and not os.path.exists((home := Home.from_environment()).socket):
        from surefoot.client.autostart import prepare_server

        prepare_server(home)
