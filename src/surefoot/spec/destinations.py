"""Read the destinations that the operator allows, from `notifications` in `config.yaml`.

Their URLs hold passwords, so no error here repeats a URL.
"""

import re
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import msgspec

from surefoot.errors import BadInput
from surefoot.spec import notify, units
from surefoot.spec.text import near_miss, quoted, suggestion

if TYPE_CHECKING:
    from surefoot.spec.located_tree import LocatedValue

MAIL_SCHEMES = ("mailto://", "mailtos://")
_PATTERN = re.compile(r"[a-z0-9_.+*-]+@[a-z0-9.*-]+")


class NotificationConfig(msgspec.Struct, frozen=True):
    """Where the server may send notifications."""

    urls: dict[str, str] = {}
    """The Apprise URL of each named destination."""
    mail_url: str | None = None
    mail_patterns: tuple[str, ...] = ()
    """The addresses that users may name. A * stands for any text."""
    stuck_after_seconds: float = 600.0

    def __repr__(self) -> str:
        return f"<NotificationConfig of {self.allowed()}>"

    def allowed(self) -> list[str]:
        return [*self.urls, *self.mail_patterns]

    def url_of(self, destination: str) -> str | None:
        """Return the URL through which a destination is reached, or None if it is not allowed."""
        if not notify.is_address(destination):
            return self.urls.get(destination)
        is_allowed = any(fnmatchcase(destination, pattern) for pattern in self.mail_patterns)
        return self.mail_url if is_allowed else None

    def check(self, request: notify.Notify) -> None:
        """Refuse a request, which may come from any client, unless all of it is allowed."""
        notify.parse_events(request.on)
        if not request.to or notify.parse_destinations(request.to) != request.to:
            raise BadInput("notify must name each of its destinations once, in lower case.")
        for destination in request.to:
            if not self.url_of(destination):
                raise BadInput(
                    f"this server does not notify {quoted(destination)}. {self._hint(destination)}"
                )

    def _hint(self, destination: str) -> str:
        if not self.allowed():
            return "It has no destinations. Add them under notifications in its config.yaml."
        likely = near_miss(destination, self.urls)
        guess = f"Did you mean {quoted(likely)}? " if likely else ""
        return f"{guess}It allows: {', '.join(self.allowed())}."


def read_notifications(section: "LocatedValue") -> NotificationConfig:
    keys = _keys(section, "notifications", ("destinations", "mail", "stuck_after"))
    config = NotificationConfig()
    if named := keys.get("destinations"):
        urls = {_name(name, entry): _url(entry) for name, entry in named.mapping().items()}
        config = msgspec.structs.replace(config, urls=urls)
    if mail := keys.get("mail"):
        url, patterns = _mail(mail)
        config = msgspec.structs.replace(config, mail_url=url, mail_patterns=patterns)
    if stuck_after := keys.get("stuck_after"):
        text = stuck_after.text()
        try:
            seconds = units.parse_positive_seconds(text)
        except BadInput as error:
            raise BadInput(f"{stuck_after.place}: stuck_after: {error}") from None
        config = msgspec.structs.replace(config, stuck_after_seconds=seconds)
    return config


def _keys(section: "LocatedValue", name: str, known: tuple[str, ...]) -> dict[str, "LocatedValue"]:
    keys = section.mapping()
    for key, entry in keys.items():
        if key not in known:
            shown = "a URL" if "://" in key else quoted(key)
            raise BadInput(
                f"{entry.place}: {shown} is not a setting of {name}. {suggestion(key, known)}"
            )
    return keys


def _name(name: str, entry: "LocatedValue") -> str:
    if not notify.NAME.fullmatch(name) or name == notify.NOBODY:
        raise BadInput(
            f"{entry.place}: a destination's name must be one word of lower-case letters, digits, "
            f'dots, dashes and underscores, and cannot be "{notify.NOBODY}".'
        )
    return name


def _url(entry: "LocatedValue") -> str:
    if not re.match(r"[a-z0-9]+://", url := entry.text()):
        raise BadInput(f"{entry.place}: expected an Apprise URL, like slack://TOKEN/CHANNEL.")
    return url


def _mail(section: "LocatedValue") -> tuple[str, tuple[str, ...]]:
    keys = _keys(section, "mail", ("server", "allow"))
    if "server" not in keys or "allow" not in keys or not keys["allow"].listed():
        raise BadInput(
            f"{section.place}: mail needs server, the mail server's URL, and allow, the addresses "
            "that users may name."
        )
    if not (url := keys["server"].text()).startswith(MAIL_SCHEMES):
        raise BadInput(
            f"{keys['server'].place}: expected a URL like "
            "mailtos://USER:PASSWORD@smtp.example.org?from=farm@example.org."
        )
    for entry in keys["allow"].listed():
        if not _PATTERN.fullmatch(entry.text().lower()):
            raise BadInput(
                f'{entry.place}: expected an address, or a pattern like "*@example.org".'
            )
    return url, tuple(entry.text().lower() for entry in keys["allow"].listed())
