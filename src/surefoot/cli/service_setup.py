"""Do the parts of `service install` that are the same for a server and for an agent."""

import os
import pwd
import re
import socket
import sys
from collections.abc import Callable, Sequence

from surefoot.cli import display
from surefoot.client.api import Client
from surefoot.client.autostart import wait_until_stopped
from surefoot.client.served_home import SERVICE_VARIABLE
from surefoot.client.server_choice import use_own_server
from surefoot.errors import BadInput, Unavailable
from surefoot.home import Home
from surefoot.spec.text import quoted
from surefoot.storage.local import file_systems
from surefoot.systemd import is_booted, logout, manager, unit_file
from surefoot.systemd.manager import SystemdError
from surefoot.systemd.membership import Membership
from surefoot.systemd.services import Service
from surefoot.systemd.unit_file import Account, ServiceSpec

_OFTEN_NEEDED = r"(AWS|AZURE|GOOGLE)_\w+|PG[A-Z]+|SSL_CERT_\w+|KUBECONFIG|(?i:(https?|no)_proxy)"


def parse_unit_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,200}", name := text.removesuffix(".service"), re.ASCII):
        raise BadInput(f"{quoted(text)} cannot name a unit. Use letters, digits, - and _.")
    return name


class Installation:
    """One service that is being installed, and the account that it will run as."""

    def __init__(self, kind: str, unit: str, account: str | None, names: Sequence[str]) -> None:
        self._kind = kind
        self._user = None if account is None else _user_named(account)
        self.service = Service(parse_unit_name(unit), os.geteuid() == 0 or account is not None)
        self._secrets = {name: _value_of(name) for name in names}

    @property
    def _account(self) -> Account | None:
        user = self._user
        return Account(user.pw_name, user.pw_uid) if user and user.pw_uid else None

    def home(self) -> Home:
        if self._user and not os.environ.get("SUREFOOT_HOME"):
            return Home(os.path.join(self._user.pw_dir, ".local/state/surefoot"))
        return Home.from_environment()

    def unit_text(self, arguments: Sequence[str], directory: str) -> str:
        service, surefoot = self.service, (sys.executable, "-P", "-m", "surefoot")
        variables = {"PATH": os.environ.get("PATH", os.defpath)}
        if self._kind == "server":
            variables |= {"SUREFOOT_HOME": directory, SERVICE_VARIABLE: service.name}
        is_shared = not service.is_system and _is_user_directory_shared()
        membership = Membership.own()
        spec = ServiceSpec(
            self._kind,
            [*surefoot, *arguments],
            [*surefoot, "service", "before-stop", directory],
            directory,
            variables,
            service.environment_path,
            service.is_system,
            self._account,
            only_host=socket.gethostname() if is_shared else None,
            is_cgroup_v2=membership is None or membership.is_cgroup_v2,
        )
        return unit_file.unit_text(spec)

    def print(self, unit_text: str) -> None:
        sys.stdout.write(unit_text)
        if names := sorted(
            {*self._secrets, *(["SUREFOOT_TOKEN"] if self._kind == "agent" else [])}
        ):
            display.note(
                f"the unit reads {', '.join(names)} from {self.service.environment_path}. Write "
                "NAME=value lines there, and give the file mode 600."
            )

    def install(self, unit_text: str, prepare: Callable[[], None]) -> None:
        """Install and start the unit. `prepare` runs once nothing else stands in the way."""
        service = self.service
        self._check_manager()
        service.refuse_if_not_ours()
        environment_text = unit_file.with_variables(service.environment_text(), self._secrets)
        prepare()
        self._linger()
        self._note_missing_variables(environment_text)
        service.install(unit_text, environment_text)
        print(f"Installed and started {service.unit_path}.")
        print(f"Its state: {service.command('status')}\nIts log: {service.log_command}")

    def _check_manager(self) -> None:
        if not is_booted():
            raise Unavailable(
                "this machine is not running systemd. To see the unit anyway, add --print."
            )
        if self.service.is_system and os.geteuid():
            raise BadInput("only root can use --account. To give root the unit, add --print.")
        try:
            self.service.state()
        except SystemdError as error:
            raise Unavailable(
                f"cannot reach the service manager ({error}). Log in directly and not through su "
                "or sudo, or ask root to install the service with --account."
            ) from None

    def _linger(self) -> None:
        """Keep the user's manager running, because it holds a user unit and the jobs' scope."""
        uid = self._account.uid if self._account else os.geteuid()
        if uid == 0 or logout.lingers(uid):
            return
        name = logout.user_name(uid)
        try:
            manager.call("loginctl", "--no-ask-password", "enable-linger", "--", name)
        except SystemdError as error:
            display.note(
                f"the service will stop when {name} logs out, and will not start at boot, because "
                f"lingering could not be turned on ({error}).\n"
                f"  Next: ask root to run loginctl enable-linger {name}"
            )
        else:
            print(f"Turned on lingering for {name}, so that jobs run when nobody is logged in.")

    def _note_missing_variables(self, environment_text: str) -> None:
        given = {line.partition("=")[0] for line in environment_text.splitlines()}
        if names := sorted(n for n in os.environ.keys() - given if re.fullmatch(_OFTEN_NEEDED, n)):
            display.note(
                f"the service does not get these variables of your shell: {', '.join(names)}. If "
                "it needs one, install it again with --env NAME."
            )

    def stop_other_server(self, home: Home) -> None:
        """Stop a server that was started by hand in this home. Its jobs keep running."""
        if self._account:
            return  # The service says so itself, if another server is in its way.
        use_own_server()
        client = Client(home, may_start=False)
        if pid := client.server().pid:
            membership = Membership.of(pid)
            if not (membership and membership.unit == self.service.unit):
                wait_until_stopped(home, client.stop_server().pid)


def _is_user_directory_shared() -> bool:
    path = os.path.expanduser("~")
    return os.path.exists(path) and file_systems.is_network_type(file_systems.type_of(path))


def _user_named(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(name)
    except (KeyError, ValueError):
        raise BadInput(
            f"--account: there is no user {quoted(name)}. Create one with: useradd --system "
            "--create-home NAME"
        ) from None


def _value_of(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        # The text is not repeated, because it may be NAME=secret.
        raise BadInput("--env takes only a variable's name. Set the variable in your shell first.")
    if name not in os.environ:
        raise BadInput(f"--env: the variable {name} is not set.")
    return os.environ[name]
