"""Check that the server can notify the destinations that a user names."""

from importlib.util import find_spec

from surefoot.errors import BadInput
from surefoot.spec.destinations import NotificationConfig
from surefoot.spec.notify import Notify

NO_APPRISE = "notifications need Apprise, which is not installed on the server"
INSTALL_APPRISE = "pip install 'surefoot[notify]'"


def has_apprise() -> bool:
    return find_spec("apprise") is not None


def check_destinations(config: NotificationConfig, request: Notify) -> None:
    config.check(request)
    if not has_apprise():
        raise BadInput(f"{NO_APPRISE}. Next, on the server's machine: {INSTALL_APPRISE}")
