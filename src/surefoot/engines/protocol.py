"""What Surefoot asks of an engine: launch, list and stop. An engine decides nothing."""

import re
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import msgspec

from surefoot.errors import SurefootError
from surefoot.protocol.pools import Allocation
from surefoot.spec.text import quoted, suggestion
from surefoot.spec.units import parse_positive_seconds

_Options = TypeVar("_Options", bound=msgspec.Struct)


class EngineError(SurefootError):
    """The engine said no, or could not be asked. The message has its own words."""


class Unconfirmed(EngineError):
    """A launch got no answer, and so may have happened. The next listings will tell."""


def misshapen(error: msgspec.ValidationError, where: str = "") -> str:
    """Say it in a pool file's terms."""
    what, _, path = str(error).partition(" - at `$")
    kinds = {"str": "text", "array": "a list", "object": "keys and values", "bool": "true or false"}
    kinds |= {"int": "a whole number", "float": "a number"}
    what = re.sub(r"`(\w+)( \| null)?`", lambda found: kinds.get(found[1], found[1]), what)
    return f"{(where + path.rstrip('`')).lstrip('.')}: {what[:1].lower()}{what[1:]}"


def seconds_in(option: str, text: str) -> float:
    try:
        return parse_positive_seconds(text)
    except SurefootError as error:
        raise EngineError(f"{option}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Pool:
    name: str
    prefix: str
    """Every id of this pool's nodes is this and a number. No other pool anywhere has it."""
    folder: str
    """For the engine's own files, on the server's machine. It may not exist yet."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The engine's section of the pool file. Every value in it is text."""
    cpus: float = 1.0
    memory_bytes: int | None = None
    gpus: int = 0
    disk_bytes: int | None = None
    lifetime_seconds: float | None = None
    scratch: str | None = None
    agent: Sequence[str] = ()
    """How to run `surefoot` on a node, if the pool file says."""

    def owns(self, node: str) -> bool:
        return node.startswith(self.prefix) and node.removeprefix(self.prefix).isdecimal()

    def options_as(self, kind: type[_Options]) -> _Options:
        known = kind.__struct_fields__
        for key in self.options:
            if key not in known:
                hint = suggestion(key, known) if known else "It has none."
                raise EngineError(f"{quoted(key)} is not an option of this engine. {hint}")
        for option in msgspec.structs.fields(kind):
            if option.required and option.name not in self.options:
                raise EngineError(f"{quoted(option.name)} is missing")
        try:
            return msgspec.convert(self.options, kind, strict=False)
        except msgspec.ValidationError as error:
            raise EngineError(misshapen(error)) from None


@dataclass(frozen=True, kw_only=True)
class Launch:
    node: str
    arguments: Sequence[str]
    """What follows `surefoot` in the agent's command."""
    servers: str
    token: str = field(repr=False)
    """For the agent's SUREFOOT_TOKEN. It must never be on a command line."""
    avoid_hosts: Sequence[str] = ()
    """Nodes have failed there. They are to be used only if there are no others."""


class Engine(ABC):
    """One is made for each pool, and called by one thread at a time. Every call must time out."""

    round_seconds: ClassVar[float] = 10.0
    """The time between listings while a pool is steady."""
    default_agent: ClassVar[Sequence[str]] = (sys.executable, "-P", "-m", "surefoot")

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    @abstractmethod
    def launch(self, launch: Launch) -> str:
        """Have the agent's command run, once. Return a few words for the node's log."""

    @abstractmethod
    def list(self) -> Sequence[Allocation]:
        """List all that it holds for this pool, even what an earlier process launched."""

    @abstractmethod
    def stop(self, allocations: Sequence[Allocation]) -> None:
        """Begin to end these, with TERM first. It is asked again for as long as they are listed."""

    def check(self) -> None:
        """Raise if a launch would be refused. `pool apply` calls it."""
        self.list()

    def account(self, node: str) -> str:
        """Say what is known of a node's end, with the most telling line last."""
        return ""

    def close(self) -> None:  # noqa: B027
        """Let go of connections. Allocations are left as they are."""

    def command(self, launch: Launch) -> Sequence[str]:
        return [*(self.pool.agent or self.default_agent), *launch.arguments]

    def script(self, launch: Launch, before: str = "") -> str:
        """Give a shell script that becomes the agent. Every word in it is quoted."""
        return f"#!/bin/sh\n{before}exec {shlex.join(self.command(launch))}\n"
