"""The `server` commands."""

import os
from collections.abc import Callable
from contextlib import suppress

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client.api import Client
from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.spec.text import counted
from surefoot.wire.views import ServerStatus

_MAX_LOG_BYTES = 4 << 20


@click.group()
def server() -> None:
    """Run, start, stop or look at this user's server.

    Any command starts one when it is needed, so these are rarely necessary.
    """


@server.command()
@click.option("--background", is_flag=True, help="Return once it listens; log to server.log.")
@click.option("--exit-when-idle", is_flag=True, help="Exit when there is nothing left to do.")
def run(background: bool, exit_when_idle: bool) -> None:
    """Run a server in the foreground."""
    import logging

    from surefoot.server.claim import Claim
    from surefoot.spec.config import load_config

    home = Home.from_environment()
    home.create()
    os.umask(0o077)
    config = load_config(home.config)
    claim = Claim.take(home)
    if claim is None:
        raise Unavailable(f"a server is already running in {home.path}. Next: surefoot server stop")
    on_ready = _go_to_background(home) if background else lambda: None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    from surefoot.server.serving import serve

    serve(home, config, claim, exit_when_idle, on_ready)


def _go_to_background(home: Home) -> Callable[[], None]:
    """Fork. The parent exits when the child calls what this returns, or as the child does."""
    ready_reader, ready_writer = os.pipe()
    if child := os.fork():
        os.close(ready_writer)
        if os.read(ready_reader, 1):
            os._exit(0)
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256 or 1)
    os.close(ready_reader)
    os.setsid()
    os.chdir("/")

    def on_ready() -> None:
        if os.path.exists(home.server_log) and os.path.getsize(home.server_log) > _MAX_LOG_BYTES:
            os.replace(home.server_log, home.server_log + ".old")
        with open(os.devnull) as nothing, open(home.server_log, "ab") as log:
            for source, descriptor in ((nothing, 0), (log, 1), (log, 2)):
                os.dup2(source.fileno(), descriptor)
        with suppress(BrokenPipeError):
            os.write(ready_writer, b"!")
        os.close(ready_writer)

    return on_ready


@server.command()
@json_flag
def start(as_json: bool) -> None:
    """Start a server in the background. It stays until it is stopped."""
    from surefoot.client.launching import start_server

    client = Client(may_start=False)
    start_server(client.home, exit_when_idle=False)
    _print_status(client.server(), as_json)


@server.command()
@json_flag
def stop(as_json: bool) -> None:
    """Stop the server. Running jobs carry on, and the next command starts it again."""
    from surefoot.client.launching import wait_until_stopped

    client = Client(may_start=False)
    before = client.stop_server()
    if before.running:
        wait_until_stopped(client.home)
    if before.live_batches:
        display.note(
            f"{counted(before.running_jobs, 'running job')} will carry on. The rest start when "
            "a command, or an attached run, brings the server back."
        )
    if before.running and not as_json:
        print(f"Stopped the server in {before.home}.")
    else:
        _print_status(ServerStatus(running=False, home=before.home), as_json)


@server.command()
@json_flag
def status(as_json: bool) -> None:
    """Say whether a server is running. This never starts one."""
    _print_status(Client(may_start=False).server(), as_json)


def _print_status(status: ServerStatus, as_json: bool) -> None:
    if as_json:
        display.print_json(status)
    elif status.running:
        jobs = counted(status.running_jobs, "job")
        print(
            f"Surefoot {status.version} is running as pid {status.pid} in {status.home}, "
            f"with {jobs} running."
        )
        if status.trouble:
            print(f"It cannot save: {status.trouble}")
    else:
        print(f"No server is running in {status.home}.")
