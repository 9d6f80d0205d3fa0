"""The `service` commands, which run a server or an agent under systemd."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import parse_qs, urlsplit

import click
from click.core import ParameterSource

from surefoot.cli import agent as agent_command
from surefoot.cli import display
from surefoot.cli import server as server_commands
from surefoot.cli.service_setup import Installation, parse_unit_name
from surefoot.errors import BadInput, Forbidden, Unauthenticated, Unavailable
from surefoot.spec.config import Config, with_flags
from surefoot.systemd.services import Service

_NOT_FOR_A_SERVICE = ("background", "exit_when_idle", "when_told")


@click.group()
def service() -> None:
    """Run a server or an agent as a systemd service."""


@service.group()
def install() -> None:
    """Write a systemd unit, enable it and start it.

    Root gets a system unit, and anyone else a user unit. Run the command again to change the
    options. A restart of the service leaves running jobs alone, and a stop interrupts them.
    """


def _installs(command: click.Command, kind: str) -> Callable[[Callable[..., None]], click.Command]:
    """Declare a command that takes all of `command`'s options, as well as those of a unit."""
    own = [
        click.Option(
            ["--unit"],
            default=f"surefoot-{kind}",
            metavar="NAME",
            help=f"The name of the unit. The default is surefoot-{kind}.",
        ),
        click.Option(
            ["--account"],
            metavar="USER",
            help="Write a system unit that runs as this user. Installing it needs root.",
        ),
        click.Option(
            ["--env", "names"],
            multiple=True,
            metavar="NAME",
            help="Give the service this variable's current value, in a file that is private. "
            "You can repeat this option.",
        ),
        click.Option(
            ["--print", "only_print"], is_flag=True, help="Print the unit, and install nothing."
        ),
    ]
    passed_on = [each for each in command.params if each.name not in _NOT_FOR_A_SERVICE]
    return install.command(kind, params=[*own, *passed_on])


def _as_arguments(options: Iterable[click.Parameter], values: dict[str, Any]) -> list[str]:
    """Write parsed options as a command line that means the same in any directory."""
    context, words = click.get_current_context(), []
    for option in options:
        name = option.name or ""
        if name not in values or context.get_parameter_source(name) is ParameterSource.DEFAULT:
            continue
        for value in values[name] if option.multiple else [values[name]]:
            if isinstance(value, bool):
                words.append(option.opts[0] if value else option.secondary_opts[0])
            else:
                is_path = isinstance(option.type, click.Path)
                words.append(f"{option.opts[0]}={os.path.abspath(value) if is_path else value}")
    return words


@_installs(server_commands.run, "server")
def install_server(
    unit: str, account: str | None, names: tuple[str, ...], only_print: bool, **given: str | None
) -> None:
    """Install a service that runs a server in SUREFOOT_HOME.

    It takes the options of `server run`. With none of them, it uses those that the home remembers.
    """
    from surefoot.server.remembered_flags import remembered_flags

    installation = Installation("server", unit, account, names)
    home = installation.home()
    if (store := given.get("store")) and "://" not in store:
        given["store"] = os.path.abspath(store)
    flags = {name: value for name, value in given.items() if value is not None}
    with_flags(Config(), flags)
    _refuse_password_in(flags.get("db", ""))
    if not flags:
        # Every server reads these two from the home, and the database's URL may hold a password.
        flags = {k: v for k, v in remembered_flags(home).items() if k not in ("db", "store")}
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    text = installation.unit_text(["server", "run", *arguments], home.path)
    if only_print:
        installation.print(text)
    else:
        installation.install(text, lambda: installation.stop_other_server(home))


def _refuse_password_in(url: str) -> None:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise BadInput("--db: this is not a valid URL.") from None
    if parts.password or any("password" in name for name in parse_qs(parts.query)):
        raise BadInput(
            "--db: the URL has a password, and anyone can read a unit file. Leave the password "
            "out, set PGPASSWORD, and add --env PGPASSWORD."
        )


@_installs(agent_command.agent, "agent")
def install_agent(
    unit: str, account: str | None, names: tuple[str, ...], only_print: bool, **given: Any
) -> None:
    """Install a service that runs an agent.

    It takes the options of `agent`. The node token is read from SUREFOOT_TOKEN, and is kept in a
    private file. If the variable is not set, the service keeps the token that it has.
    """
    if not given["directory"]:
        raise BadInput("--dir is missing. It names the directory for the agent's state.")
    agent_command.parse_workstation(given)
    agent_command.parse_sandbox(given)
    is_root = account == "root" if account else os.geteuid() == 0
    if given["run_as_submitter"] and not is_root:
        raise BadInput(
            "--run-as-submitter needs a service that runs as root. Install it as root, and "
            "without --account."
        )
    token = os.environ.get("SUREFOOT_TOKEN")
    installation = Installation(
        "agent", unit, account, [*names, *(["SUREFOOT_TOKEN"] if token else [])]
    )
    arguments = _as_arguments(agent_command.agent.params, given)
    text = installation.unit_text(["agent", *arguments], os.path.realpath(given["directory"]))

    def check_token() -> None:
        if token:
            _try_token(",".join(given["server"]), token)
        elif not re.search(r"^SUREFOOT_TOKEN=", installation.service.environment_text(), re.M):
            raise BadInput("SUREFOOT_TOKEN is not set. Next: surefoot token create --role node")

    if only_print:
        installation.print(text)
    else:
        installation.install(text, check_token)


def _try_token(addresses: str, token: str) -> None:
    """Raise if a server refuses the token. A server that is down does not stop an installation."""
    from surefoot.node.agent.server_connection import ask_terms
    from surefoot.transport.servers import Servers

    servers = Servers(addresses, token)
    try:
        asyncio.run(ask_terms(servers, 0))
    except (Unauthenticated, Forbidden):
        raise
    except Unavailable as error:
        display.note(f"the token could not be checked, and the agent will keep trying: {error}")


@service.command()
@click.argument("unit", metavar="UNIT")
def uninstall(unit: str) -> None:
    """Stop a service, and delete its unit and its private variables.

    UNIT is a name such as surefoot-server. The home or the agent's directory is kept.
    """
    installed = Service(parse_unit_name(unit), is_system=os.geteuid() == 0)
    installed.uninstall()
    print(f"Stopped {installed.name}, and deleted {installed.unit_path}.")


@service.command(hidden=True)
@click.argument("directory")
def before_stop(directory: str) -> None:
    """Interrupt the jobs, if systemd is stopping the service and not restarting it."""
    from surefoot.node.agent import service_stop

    service_stop.before_stop(directory)
