"""Tell the user when work that is left in the background will not survive logout."""

from surefoot.cli import display
from surefoot.client.api import Client
from surefoot.client.server_choice import is_remote
from surefoot.systemd import is_booted


def warn_if_stopped_at_logout(client: Client) -> None:
    if not is_booted() or is_remote():
        return
    # These are imported late, so that other machines do not pay for them.
    from surefoot.systemd.logout import why_stopped_at_logout
    from surefoot.systemd.membership import Membership

    if (pid := client.server().pid) and (cause := why_stopped_at_logout(Membership.of(pid))):
        cause = cause.replace(" Next: ", "\n  Next: ")
        display.note(f"the server and its jobs will stop when you log out: {cause}")
