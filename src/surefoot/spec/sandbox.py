"""The paths that an operator adds to a node's sandboxes, or takes out of them."""

import os
from typing import Protocol

import msgspec

from surefoot.errors import BadInput
from surefoot.spec.text import quoted

PATH_KEYS = ("sandbox_read", "sandbox_write", "sandbox_hide")
NO_CONTAINERS = "a node with a sandbox runs no containers, because they would be a way out of it"


class _NodeSettings(Protocol):
    """The settings of a pool's nodes, or of the server's own node."""

    @property
    def sandbox_read(self) -> tuple[str, ...]: ...

    @property
    def sandbox_write(self) -> tuple[str, ...]: ...

    @property
    def sandbox_hide(self) -> tuple[str, ...]: ...


class SandboxPaths(msgspec.Struct, frozen=True):
    """Absolute paths that every job may read, may also write, or must not see."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: _NodeSettings) -> "SandboxPaths":
        return cls(settings.sandbox_read, settings.sandbox_write, settings.sandbox_hide)


def parse_path(text: str) -> str:
    if not os.path.isabs(text) or "\0" in text:
        raise BadInput(f"{quoted(text)} must be an absolute path.")
    if not (path := os.path.normpath(text)).strip("/"):
        raise BadInput("/ is the whole file system. Name a directory in it, such as /opt.")
    return path
