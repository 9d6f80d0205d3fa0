"""Write the text of a service's unit file, and of the private file that holds its secrets."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from surefoot.errors import BadInput

HEADER = "# Written by `surefoot service install`. Make changes with `systemctl edit`.\n"
# Control characters, and the surrogates that stand for bytes that are not UTF-8.
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Account(NamedTuple):
    """The unprivileged user that a system service runs as."""

    name: str
    uid: int


class ServiceSpec(NamedTuple):
    """What differs between one Surefoot service and another."""

    kind: str
    """Either "server" or "agent"."""
    command: Sequence[str]
    stop_command: Sequence[str]
    directory: str
    """The server's home, or the agent's directory."""
    variables: Mapping[str, str]
    """Variables that are not secret. Anyone can read a unit file."""
    environment_file: str
    is_system: bool
    account: Account | None = None
    only_host: str | None = None
    is_cgroup_v2: bool = True


def unit_text(spec: ServiceSpec) -> str:
    sections = {
        "Unit": _unit_section(spec),
        "Service": _service_section(spec),
        "Install": [f"WantedBy={'multi-user' if spec.is_system else 'default'}.target"],
    }
    return HEADER + "".join("\n".join(["", f"[{k}]", *v, ""]) for k, v in sections.items())


def _unit_section(spec: ServiceSpec) -> list[str]:
    lines = [f"Description=Surefoot {spec.kind}"]
    if spec.is_system:
        needed = "network-online.target"
        if spec.account:
            needed += f" user@{spec.account.uid}.service"  # It holds the scope of the jobs.
        lines += f"Wants={needed}", f"After={needed}"
        lines.append(f"RequiresMountsFor={_quoted(spec.directory)}")
    if spec.only_host:
        lines.append("# Other machines that share this home directory see this file too.")
        lines.append(f"ConditionHost={_literal(spec.only_host)}")
    return [*lines, "StartLimitIntervalSec=15min", "StartLimitBurst=60"]


def _service_section(spec: ServiceSpec) -> list[str]:
    lines = ["Type=notify"]
    if spec.account:
        lines.append(f"User={_literal(spec.account.name)}")
    lines += (variable_line(*each) for each in spec.variables.items())
    lines += (
        f"EnvironmentFile=-{_literal(spec.environment_file)}",
        f"ExecStart={_command_line(spec.command)}",
        "TimeoutStartSec=15min",
        "# This interrupts the running jobs when the service is stopped, but not when it restarts.",
        f"ExecStop={_command_line(spec.stop_command)}",
        "TimeoutStopSec=5min",
        "KillMode=process",
    )
    if spec.kind == "agent":
        lines.append("# On SIGTERM, an agent would interrupt its jobs. This signal only ends it.")
        lines += "KillSignal=SIGUSR1", "SuccessExitStatus=SIGUSR1"
    if spec.is_cgroup_v2:
        # With Delegate=yes, the unit could not restart while it had cgroups for running jobs.
        lines.append("OOMPolicy=continue")
    else:
        lines.append("Delegate=yes")
    return [
        *lines,
        "TasksMax=infinity",
        "Restart=on-failure",
        "RestartSec=5",
        f"RestartPreventExitStatus={BadInput.exit_status}",
    ]


def variable_line(name: str, value: str) -> str:
    return f"Environment={_quoted(f'{name}={value}')}"


def _literal(text: str) -> str:
    if _UNWRITABLE.search(text):
        raise BadInput(
            f"{text!r} cannot be written in a unit file, because it is not one line of UTF-8 text."
        )
    return text.replace("%", "%%")


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w/.,:=@+-]+", text, re.ASCII):
        return text
    return '"' + re.sub(r'["\\]', r"\\\g<0>", _literal(text)) + '"'


def _command_line(words: Sequence[str]) -> str:
    # systemd expands variables in the arguments, but not in the program's path.
    return " ".join([_quoted(words[0]), *(_quoted(word).replace("$", "$$") for word in words[1:])])


def with_variables(environment_text: str, variables: Mapping[str, str]) -> str:
    """Return an environment file that sets these variables, and keeps its other lines."""
    lines = environment_text.splitlines()
    lines = [line for line in lines if line.partition("=")[0].strip() not in variables]
    for name, value in variables.items():
        if _UNWRITABLE.search(value):
            raise BadInput(f"the value of {name} must be one line of UTF-8 text.")
        lines.append(name + '="' + re.sub(r'["\\$`]', r"\\\g<0>", value) + '"')
    return "".join(f"{line}\n" for line in lines)
