"""Real Unix accounts, in mount namespaces that have their own /etc/passwd and /etc/group.

This machine's accounts are never changed. In a namespace, every account can also reach this Python,
the repository and the test's directory, whatever the modes of the directories above them.
"""

import os
import sys
from pathlib import Path

from tests.support.needs import need, need_program, need_root
from tests.support.rootless import reveal

ADA, BOB, STUDIO = 4242, 4243, 4343
"""Each account has a group with its own id. Only ada is also in the group `studio`."""
UIDS = {"ada": ADA, "bob": BOB}
_REPOSITORY = Path(__file__).parents[2]


class Accounts:
    """The accounts ada and bob, each with a home in `homes` that nobody else can enter."""

    def __init__(self, cluster):
        need_root()
        need_program("unshare", "util-linux")
        self._cluster = cluster
        root = cluster.sf.root
        root.chmod(0o755)
        self.homes = root / "homes"
        users = ["root:x:0:0::/root:/bin/sh", "toor:x:0:0::/:/bin/sh", "oper:x:11:0::/:/bin/sh"]
        groups = ["root:x:0:", f"studio:x:{STUDIO}:ada"]
        for name, uid in UIDS.items():
            (home := self.homes / name).mkdir(0o700, parents=True)
            os.chown(home, uid, uid)
            users.append(f"{name}:x:{uid}:{uid}::{home}:/bin/bash")
            groups.append(f"{name}:x:{uid}:")
        (root / "passwd").write_text("\n".join(users) + "\n")
        (root / "group").write_text("\n".join(groups) + "\n")
        (root / "environment").write_text('# For every login.\nLICENCE="27000@keys"\n')
        script = f"""
            mount -t tmpfs tmpfs /run
            {reveal(Path(sys.base_prefix), _REPOSITORY, root)}
            umount --lazy /run
            mount --bind {root}/passwd /etc/passwd
            mount --bind {root}/group /etc/group
            [ ! -e /etc/environment ] || mount --bind {root}/environment /etc/environment
            cd "$PWD"
            exec "$@"
        """
        self.prefix = ["unshare", "--mount", "sh", "-ec", script, "sh"]
        """Runs a command as root, in a new namespace that has the accounts."""

    def add_variables(self, variables):
        """Add variables to the /etc/environment of the agents that start from now on."""
        need(os.path.exists("/etc/environment"), "needs an /etc/environment to mount a file on")
        with open(self._cluster.sf.root / "environment", "a") as file:
            file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def agent(self, name, *flags, **options):
        """Start an agent that runs jobs as their submitters, and shares the homes."""
        flags = ("--run-as-submitter", "--shared", self.homes, *flags)
        return self._cluster.agent(name, *flags, prefix=self.prefix, **options)

    def user(self, name):
        """Give a user the account of the same name. Return the user's commands, run in the home.

        The commands themselves run as root, which saves a namespace and a new Python for each.
        """
        self._cluster.sf("user", "set", name, "--account", name)
        user = self._cluster.user(name=name)
        user.work = self.homes / name
        return user
