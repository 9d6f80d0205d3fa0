"""Work with systemd: find a process's unit, move a process to a new scope, and describe services.

On a machine without systemd, nothing here starts a program or does more than one `stat`.
"""

import os


def is_booted() -> bool:
    """Return whether this machine's services are managed by systemd."""
    return os.path.isdir("/run/systemd/system")
