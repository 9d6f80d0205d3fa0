"""What passes between a keeper and its agent, on their socket and in the spool.

A frame is a length, a checksum, and a list of tuples whose first element names their kind.

    commands  (ACCOUNT, token, millicpus, memory_bytes, disk_bytes, gpus)   opens every connection
              (PLAN, step, Plan)   (START, Order)   (STOP, attempt, reason)   (FORGET, step)
              (CLOSE,)
    notices   (spool position, impairment or None)
    records   (STARTED, attempt, time)   (OUTPUT, attempt, stream, offset, bytes)
              (ENDED, *Ending)   (RELEASED, attempt)   (HOLDING, token, attempts)
              (TRACED, attempt, bytes)
"""

import marshal
import struct
import zlib
from typing import Any, NamedTuple

VERSION = 2
"""It rises when a command gains a field, or keepers learn something that old ones should not lack.

A keeper outlives an upgrade, so an agent must be able to drive the previous version.
"""
RESYNC, PLAN, START, STOP, FORGET, CLOSE = "account", "plan", "start", "stop", "forget", "close"
STARTED, OUTPUT, ENDED = "started", "output", "ended"
RELEASED, HOLDING, TRACED = "released", "holding", "traced"
CLOSED_FILE = "closed"
"""A keeper that exits cleanly leaves this in its folder."""
PID_FILE = "keeper.pid"
MARK = b"@surefoot-mark@"
"""In a runtime's flags, it stands for the mark by which the attempt's processes are known."""

Message = tuple[Any, ...]
HEADER = struct.Struct("<II")
_MARSHAL_VERSION = 4


class KeeperPlan(NamedTuple):
    directory: bytes
    environment: dict[bytes, bytes]
    umask: int
    timeout_seconds: float | None
    idle_timeout_seconds: float | None
    grace_seconds: float
    max_log_bytes: int
    fallback: bytes | None = None
    """Where jobs run if this node does not have the directory."""


class KeeperOrder(NamedTuple):
    attempt: int
    step: int
    argv: list[bytes]
    is_script: bool
    variables: dict[bytes, bytes]
    millicpus: int
    memory_bytes: int
    gpus: int
    disk_bytes: int
    refusal: str | None = None
    """Why the agent could not build the command. The attempt fails with it."""
    directory: bytes | None = None
    """Its own, in place of the plan's."""
    runtime: str | None = None
    """Set if the argv starts a container."""
    secrets: dict[bytes, bytes] | None = None
    """More variables, whose values are never an argument, and are masked in its output."""
    leftover_grace_seconds: float | None = None
    """Set only if the job declares outputs: how long the processes that outlive its main process
    have to finish. If they have to be killed, the attempt fails."""
    mounts: list[tuple[bytes, bytes, bool]] | None = None
    """Bind mounts that only the job sees: a source, a target, and whether it is read-only."""


class Ending(NamedTuple):
    attempt: int
    reason: str
    exit_code: int | None = None
    signal: int | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    peak_memory_is_bound: bool = False
    has_output: bool = False
    dropped_bytes: int = 0
    evidence: str | None = None
    cut_short: tuple[str, ...] = ()
    left_in_scratch: tuple[str, ...] = ()


class DamagedFrame(Exception):
    pass


def for_version_1(command: Message) -> Message:
    """That keeper dies of a field that it does not know. Its orders have no mounts."""
    if command[0] == START:
        return START, command[1][: KeeperOrder._fields.index("leftover_grace_seconds")]
    return command


def pack(messages: list[Message]) -> bytes:
    payload = marshal.dumps(messages, _MARSHAL_VERSION)
    return HEADER.pack(len(payload), zlib.crc32(payload)) + payload


def unpack(buffer: bytearray) -> list[Message]:
    """Take every whole frame from the front of `buffer`, stopping short of a damaged one."""
    messages: list[Message] = []
    while len(buffer) >= HEADER.size:
        length, checksum = HEADER.unpack_from(buffer)
        end = HEADER.size + length
        if len(buffer) < end:
            break
        payload = buffer[HEADER.size : end]
        if not payload or zlib.crc32(payload) != checksum:
            if messages:
                break
            raise DamagedFrame
        messages += marshal.loads(payload)
        del buffer[:end]
    return messages
