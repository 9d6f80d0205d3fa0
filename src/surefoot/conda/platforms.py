"""Name this machine's platform as conda does."""

import os

_SUBDIRS = {"x86_64": "linux-64", "i686": "linux-32"}


def this_platform() -> str:
    machine = os.uname().machine
    return _SUBDIRS.get(machine, f"linux-{machine}")
