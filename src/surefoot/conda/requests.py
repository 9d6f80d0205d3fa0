"""What the py-rattler process is asked to do, and what it answers."""

import msgspec

from surefoot.spec.conda import CondaPackage


class BadEnvironment(Exception):
    """An environment cannot be solved, built or used. The text says why."""


class Wanted(msgspec.Struct, frozen=True, order=True):
    """Everything that a solution is looked up by. Equal values share one solution."""

    specs: tuple[str, ...]
    channels: tuple[str, ...]
    platform: str


class Solve(msgspec.Struct, tag="solve"):
    """A request to solve several environments, which share the channels' indexes."""

    wanted: list[Wanted]
    scratch: str
    """An empty directory for those indexes."""


class Install(msgspec.Struct, tag="install"):
    """A request to install exactly these packages."""

    packages: tuple[CondaPackage, ...]
    prefix: str
    archives: str
    """The directory in which downloads are kept for other builds, named by checksum."""
    scratch: str
    """An empty directory on the file system of `prefix`."""


class Answer(msgspec.Struct):
    """The outcome for one environment."""

    packages: tuple[CondaPackage, ...] = ()
    error: str | None = None
