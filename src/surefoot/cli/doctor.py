"""The `doctor` command. It asks a running server to make the checks, and never starts a server."""

import sys
from collections.abc import Iterator
from contextlib import suppress

import click

from surefoot.cli import display
from surefoot.cli.options import json_flag
from surefoot.client import stored_login
from surefoot.client.api import Client
from surefoot.client.server_choice import is_remote, uses_login
from surefoot.errors import Forbidden, NotFound, SurefootError
from surefoot.home import Home
from surefoot.protocol.checks import Finding, failed, failed_with, ok, warning
from surefoot.protocol.views import ServerStatus
from surefoot.spec.config import Config
from surefoot.spec.text import printable
from surefoot.storage.local.home_identity import original_of
from surefoot.version import VERSION

# This is longer than the server's own limit on the checks.
_TIMEOUT_SECONDS = 45.0
_MADE_HERE = "this command made the checks below itself"


@click.command()
@json_flag
def doctor(as_json: bool) -> None:
    """Check that Surefoot can work, and say how to correct what cannot.

    A running server makes the checks itself, so they show what it really uses. If no server is
    running, they show what a server would use. After surefoot login, or with SUREFOOT_SERVER set,
    they are about that server, and need an admin's rights. The exit status is 1 if a check fails.
    """
    findings = [ok("version", f"Surefoot {VERSION} on Python {sys.version.split()[0]}")]
    if is_remote():
        findings += _examine_remote_server()
    else:
        findings += _examine_own_server(Home.from_environment())
    is_ok = all(finding.state != "failed" for finding in findings)
    if as_json:
        display.print_json({"ok": is_ok, "checks": findings})
    else:
        display.print_table(("CHECK", "STATE", "DETAIL"), _rows(findings))
    sys.exit(0 if is_ok else 1)


def _rows(findings: list[Finding]) -> Iterator[tuple[str, str, str]]:
    for finding in findings:
        text = finding.message + (f"\nNext: {finding.remedy}" if finding.remedy else "")
        first, *rest = (printable(line.strip()) for line in text.split("\n"))
        yield printable(finding.check), finding.state, first
        yield from (("", "", line) for line in rest)


def _ask_for_checks(client: Client) -> list[Finding]:
    return client.connection.get("/v1/doctor", list[Finding], _TIMEOUT_SECONDS)


def _examine_remote_server() -> Iterator[Finding]:
    remedy = "check SUREFOOT_SERVER and SUREFOOT_TOKEN, or run surefoot doctor on the server"
    try:
        if uses_login(home := Home.from_environment()) and (login := stored_login.load(home)):
            yield ok("login", f"commands use {login.server}, as {login.user}")
            remedy = "run surefoot doctor on the server. To use your own server: surefoot logout"
        client = Client(may_start=False)
        yield _server_finding(client.server(), is_remote=True)
        yield from _ask_for_checks(client)
    except Forbidden:
        yield warning(
            "checks",
            "the server makes its checks only for an admin",
            "ask an admin to run surefoot doctor, or set SUREFOOT_TOKEN to an admin's token",
        )
    except NotFound:
        yield warning("checks", "the server is too old to make checks", "upgrade the server")
    except SurefootError as error:
        yield failed_with("server", error, remedy)


def _examine_own_server(home: Home) -> Iterator[Finding]:
    try:
        home.create()
    except SurefootError as error:
        yield failed_with("home", error, "set SUREFOOT_HOME to a directory that you own")
        return
    if original_of(home):  # A copy's socket may lead to the original's server.
        yield from _examine_home(home)
        return
    client = Client(home, may_start=False)
    try:
        if (status := client.server()).running:
            yield _server_finding(status, is_remote=False)
            yield from _ask_for_checks(client)
            return
        yield _no_server_finding(home)
    except NotFound:
        yield warning(
            "checks",
            f"the server is too old to make checks, so {_MADE_HERE}",
            "surefoot server stop",
        )
    except SurefootError as error:
        yield failed_with("server", error, f"read {home.server_log}. Meanwhile, {_MADE_HERE}")
    yield from _examine_home(home)


def _no_server_finding(home: Home) -> Finding:
    from surefoot.client.served_home import recorded_service
    from surefoot.systemd.manager import SystemdError

    # If systemd cannot be asked, commands start a server of their own.
    with suppress(SystemdError):
        if service := recorded_service(home):
            state = service.state().get("ActiveState")
            return failed(
                "server",
                f"the service {service.name} is {state}, and no server answers, so {_MADE_HERE}",
                f"{service.command('start')}, or read its log: {service.log_command}",
            )
    return ok("server", f"not running, so {_MADE_HERE}")


def _examine_home(home: Home) -> list[Finding]:
    # These are slow to import, and are not needed when a server makes the checks.
    from surefoot.server.checks.run import run_checks
    from surefoot.server.checks.subject import Subject
    from surefoot.server.remembered_flags import remembered_config

    config = Config()
    with suppress(SurefootError):  # The check of the configuration reports this.
        config = remembered_config(home)
    return run_checks(Subject(home, config, server=None))


def _server_finding(status: ServerStatus, is_remote: bool) -> Finding:
    if status.trouble:
        remedy = "correct this. The server keeps trying, and needs no restart"
        return failed("server", status.trouble, remedy)
    if status.version != VERSION:
        return warning(
            "server",
            f"the server runs version {status.version}, but this command is version {VERSION}",
            "upgrade the older one" if is_remote else "surefoot server stop",
        )
    where = f" at {status.url}" if is_remote and status.url else ""
    role = ", a standby" if status.standby else ""
    return ok("server", f"running as pid {status.pid}{where}{role}")
