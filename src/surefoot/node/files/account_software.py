"""Keep each account's conda environments and images apart, on a node that runs jobs as submitters.

Whatever builds or pulls them runs as the account, and can change them afterwards. So no account
ever runs another account's software, and root never reads or deletes it with root's rights.
"""

import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

from surefoot.conda.builds import names_in
from surefoot.conda.environments import Environments
from surefoot.node.config import AgentConfig
from surefoot.node.runtimes.images import Images
from surefoot.spec.text import to_bytes
from surefoot.storage.directory_objects import Objects
from surefoot.storage.local.account_rights import is_acting, make_own_directory

_PREFIX = "software."


class Software(NamedTuple):
    """The images and environments of one account, or of the agent."""

    images: Images
    environments: Environments


class AccountSoftware:
    """Gives a thread the software of the account that it acts as, or else the agent's own."""

    def __init__(self, config: AgentConfig, objects: Objects) -> None:
        self._config = config
        self._objects = objects
        self._own = Software(Images(config, objects.digests), Environments(objects.directory))
        self._of_accounts: dict[int, Software] = {}
        self._lock = threading.Lock()

    def for_this_thread(self) -> Software:
        if not is_acting():
            return self._own
        with self._lock:
            if (uid := os.geteuid()) not in self._of_accounts:
                directory = f"{self._objects.work_directory}/{_PREFIX}{uid}"
                make_own_directory(to_bytes(directory), exist_ok=True)
                images = Images(self._config, self._objects.digests, directory)
                self._of_accounts[uid] = Software(images, Environments(directory))
            return self._of_accounts[uid]

    def directories_of_accounts(self) -> Iterator[str]:
        work = self._objects.work_directory
        return (f"{work}/{name}" for name in names_in(work) if name.startswith(_PREFIX))
