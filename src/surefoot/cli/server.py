"""The `server` commands."""

import os
import sys

import click

from surefoot.cli import display
from surefoot.cli.logout_warning import warn_if_stopped_at_logout
from surefoot.cli.migrate import move
from surefoot.cli.options import json_flag
from surefoot.cli.server_setup import go_to_background, release_after_crash, take_over
from surefoot.client.api import Client
from surefoot.client.server_choice import is_remote, use_own_server, uses_login
from surefoot.errors import Unavailable
from surefoot.home import Home
from surefoot.protocol.views import ServerStatus
from surefoot.server.remembered_flags import remember, remembered_flags
from surefoot.spec.config import load_config, with_flags
from surefoot.spec.text import counted


@click.group()
def server() -> None:
    """Run, start, stop or inspect your server.

    You rarely need these commands, because other commands start a server when they need one. They
    ignore surefoot login, and act on a remote server only if SUREFOOT_SERVER names it.
    """
    # A login is easy to forget, and `server stop` must not stop a whole studio's server by mistake.
    if uses_login(Home.from_environment()):
        use_own_server()


server.add_command(move)


@server.command()
@click.option(
    "--listen", metavar="HOST:PORT", help="Also serve agents and clients at this network address."
)
@click.option("--db", metavar="URL", help="Keep the ledger in this PostgreSQL database.")
@click.option(
    "--store",
    metavar="DIR|URL",
    help="Keep files and logs in this directory, or at a URL such as s3://bucket/prefix.",
)
@click.option(
    "--tls-cert",
    type=click.Path(resolve_path=True),
    help="Use this TLS certificate file instead of the server's own certificate.",
)
@click.option(
    "--tls-key", type=click.Path(resolve_path=True), help="The private key file for --tls-cert."
)
@click.option(
    "--background",
    is_flag=True,
    help="Run the server in the background, and return once it is listening. It logs to "
    "server.log.",
)
@click.option("--exit-when-idle", is_flag=True, help="Exit when there is nothing left to do.")
@click.option("--when-told", is_flag=True, hidden=True)
def run(background: bool, exit_when_idle: bool, when_told: bool, **given: str | None) -> None:
    """Run a server in the foreground.

    The --db and --store options are remembered for every later server in this home. The --listen
    and TLS options are remembered for servers that other commands start, and for --background
    when it is given none of these options.
    """
    from surefoot.bridges import routes
    from surefoot.cli.logging_setup import log_to_stderr
    from surefoot.client.served_home import record_service
    from surefoot.server.frontends import Frontends
    from surefoot.server.home_lock import HomeLock
    from surefoot.server.main import serve
    from surefoot.systemd.readiness import take_notifier
    from surefoot.systemd.scopes import leave_login
    from surefoot.web import pages

    if when_told and not os.read(0, 2):
        return
    use_own_server()
    os.environ.pop("SUREFOOT_TOKEN", None)
    notify_systemd = take_notifier()
    home = Home.from_environment()
    home.create()
    os.umask(0o077)
    record_service(home)
    flags = {name: value for name, value in given.items() if value is not None}
    if "store" in flags and "://" not in flags["store"]:
        flags["store"] = os.path.abspath(flags["store"])
    is_restart = background and not flags
    flags = {
        k: v for k, v in remembered_flags(home).items() if is_restart or k in ("db", "store")
    } | flags
    config = with_flags(load_config(home.config), flags)
    claim = HomeLock.take(home) if is_restart else take_over(home)
    if claim is None:
        raise Unavailable(f"a server is already running in {home.path}. Next: surefoot server stop")

    def report() -> None:
        if not when_told:
            client = Client(home, may_start=False)
            _print_status(client.server(), as_json=False)
            warn_if_stopped_at_logout(client)

    with claim:
        announce = go_to_background(home, report) if background else lambda: None
        if background:
            leave_login("surefoot-server", "Surefoot server")
        log_to_stderr(config.log_format)

        def on_ready() -> None:
            remember(home, flags)  # Save the flags only now, so that wrong ones are not saved.
            announce()
            notify_systemd()

        planner = sys.executable, "-P", "-m", "surefoot.client.plan_registered"
        repeater = sys.executable, "-P", "-m", "surefoot.cli.repeat_run"
        frontends = Frontends(pages, routes, planner, repeater)
        serve(home, config, claim, frontends, exit_when_idle, on_ready)


@server.command()
@json_flag
def start(as_json: bool) -> None:
    """Start a server in the background.

    The server keeps running until you stop it.
    """
    from surefoot.client.autostart import start_server, wait_until_stopped

    client = Client(may_start=False)
    if not is_remote() and client.server().exits_when_idle:
        wait_until_stopped(client.home, client.stop_server().pid)
    start_server(client.home, exit_when_idle=False)
    _print_status(client.server(), as_json)
    warn_if_stopped_at_logout(client)


@server.command()
@json_flag
def stop(as_json: bool) -> None:
    """Stop the server.

    Running jobs continue. The next command that needs a server starts it again, unless it is a
    service. Once no job is running on this host, another host can use the home.
    """
    from surefoot.client.autostart import wait_until_stopped
    from surefoot.client.served_home import recorded_service

    client = Client(may_start=False)
    before = client.stop_server()
    if before.running and not is_remote():
        wait_until_stopped(client.home, before.pid)
    elif not before.running:
        release_after_crash(client.home)
    if not is_remote() and (service := recorded_service(client.home)):
        display.note(f"this server is a service. To start it: {service.command('start')}")
    elif before.live_batches:
        jobs = "The unfinished jobs"
        if before.running_jobs:
            jobs = f"{counted(before.running_jobs, 'running job')} will continue. The other jobs"
        display.note(
            f"{jobs} will start when the server runs again. Any command that needs the server "
            "starts it, and so does a surefoot run that is still waiting for its batch."
        )
    if before.running and not as_json:
        print(f"Stopped the server in {before.home}.")
    else:
        _print_status(ServerStatus(running=False, home=before.home), as_json)


@server.command()
@json_flag
def status(as_json: bool) -> None:
    """Show whether a server is running.

    This command never starts a server.
    """
    client = Client(may_start=False)
    _print_status(client.server(), as_json)
    if not is_remote() and os.path.exists(client.home.login):
        from surefoot.client import stored_login  # TLS is slow to import.

        if login := stored_login.load(client.home):
            display.note(f"other commands use {login.server}, where you signed in as {login.user}.")


def _print_status(status: ServerStatus, as_json: bool) -> None:
    if as_json:
        display.print_json(status)
    elif status.standby:
        print(f"Surefoot {status.version} is a standby, as pid {status.pid} in {status.home}.")
    elif status.running:
        jobs = counted(status.running_jobs, "job")
        print(
            f"Surefoot {status.version} is running as pid {status.pid} in {status.home}, "
            f"with {jobs} running."
        )
        if status.url:
            print(f"It listens at {status.url}")
        if status.fingerprint:
            print(f"Its certificate has the fingerprint {status.fingerprint}")
        if status.trouble:
            print(f"The server cannot save to its ledger: {status.trouble}")
    else:
        from surefoot.server.home_host import use_elsewhere

        if elsewhere := use_elsewhere(Home(status.home)):
            print(f"No server is running on this host: {elsewhere}")
        else:
            print(f"No server is running in {status.home}.")
