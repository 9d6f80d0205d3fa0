"""Install, start and remove a service's unit."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from surefoot.errors import BadInput, NotFound, Unavailable
from surefoot.systemd import manager
from surefoot.systemd.manager import SystemdError
from surefoot.systemd.unit_file import HEADER, variable_line

_SHOWN_LOG_LINES = 5


class Service(NamedTuple):
    """A unit of the system's service manager or of this user's, which may not be installed yet."""

    name: str
    is_system: bool

    @property
    def unit(self) -> str:
        return f"{self.name}.service"

    @property
    def unit_path(self) -> str:
        kind = "system" if self.is_system else "user"
        return os.path.join(self._configuration, "systemd", kind, self.unit)

    @property
    def environment_path(self) -> str:
        return os.path.join(self._configuration, "surefoot", f"{self.name}.env")

    @property
    def _configuration(self) -> str:
        # The user's manager does not see a value of XDG_CONFIG_HOME that was set in a shell.
        return "/etc" if self.is_system else os.path.expanduser("~/.config")

    def command(self, verb: str) -> str:
        """Return the `systemctl` command that a user would type."""
        return f"systemctl {'' if self.is_system else '--user '}{verb} {self.name}"

    @property
    def log_command(self) -> str:
        return f"journalctl {'--unit' if self.is_system else '--user-unit'} {self.name}"

    def state(self) -> dict[str, str]:
        names = ("LoadState", "ActiveState", "FragmentPath", "Job")
        return manager.properties(self.unit, *names, as_user=not self.is_system)

    def serves(self, home: str) -> bool:
        """Return whether the unit is installed, and runs a server in this home."""
        lines = (_read(self.unit_path) or "").splitlines()
        return variable_line("SUREFOOT_HOME", home) in lines

    def environment_text(self) -> str:
        return _read(self.environment_path) or ""

    def refuse_if_not_ours(self) -> None:
        """Refuse to touch a unit of this name that someone else has written."""
        for path in (self.unit_path, self.state().get("FragmentPath")):
            if path and (text := _read(path)) is not None and not text.startswith(HEADER):
                raise BadInput(
                    f"{path} was not written by Surefoot, so it was left as it is. Move it aside, "
                    "or use another name for the unit."
                )

    def install(self, unit_text: str, environment_text: str) -> None:
        """Write, enable and start the unit. If it does not start, put back what was there."""
        before = _read(self.unit_path), _read(self.environment_path)
        was_active, began = self.state().get("ActiveState") == "active", time.time()
        try:
            self._write(unit_text, environment_text or None)
            self._systemctl("restart", self.unit)
            self._systemctl("enable", self.unit)
        except SystemdError as error:
            cause = self._log_since(began) or f"  {error}"
            with suppress(SystemdError):
                if not was_active:
                    self._systemctl("stop", self.unit)
                    self._systemctl("reset-failed", self.unit)
            with suppress(SystemdError):
                self._write(*before)
                if was_active:
                    self._systemctl("restart", self.unit)
            undone = "The earlier unit was put back" if before[0] else "Nothing was installed"
            raise Unavailable(f"{self.unit} did not start:\n{cause}\n{undone}.") from None

    def uninstall(self) -> None:
        if not os.path.exists(self.unit_path):
            raise NotFound(f"no service is installed as {self.unit_path}.")
        self.refuse_if_not_ours()
        self._systemctl("disable", "--now", self.unit)
        self._write(None, None)

    def _write(self, unit_text: str | None, environment_text: str | None) -> None:
        _replace(self.environment_path, environment_text, 0o600)
        _replace(self.unit_path, unit_text, 0o644)
        self._systemctl("daemon-reload")

    def _systemctl(self, *arguments: str) -> None:
        # The unit's own timeouts limit the wait.
        manager.call("systemctl", *arguments, as_user=not self.is_system, timeout=None)

    def _log_since(self, began: float) -> str:
        with suppress(SystemdError):
            unit = f"{'--unit' if self.is_system else '--user-unit'}={self.unit}"
            options = (f"--since=@{began:.6f}", "--output=cat", "--quiet")
            lines = manager.call("journalctl", unit, *options).splitlines()
            return "\n".join(f"  {line}" for line in lines[-_SHOWN_LOG_LINES:])
        return ""


def _read(path: str) -> str | None:
    with (
        suppress(FileNotFoundError),
        open(path, encoding="utf-8", errors="surrogateescape") as file,
    ):
        return file.read()
    return None


def _replace(path: str, text: str | None, mode: int) -> None:
    """Replace a file in one step, or delete it if there is no text."""
    draft = f"{path}.new"
    with suppress(FileNotFoundError):
        os.unlink(path if text is None else draft)
    if text is not None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, path)
