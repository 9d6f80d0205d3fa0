"""Run a client in a process of its own, to plan work that the server was asked to submit."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from surefoot.errors import BadInput, Unavailable
from surefoot.protocol import codec
from surefoot.spec.text import from_bytes

T = TypeVar("T")


async def ask_client(
    command: Sequence[str | Path], request: object, kind: type[T], pass_fds: Sequence[int] = ()
) -> T:
    """Send `request` to the command's stdin, and return its reply. Its stderr becomes the error."""
    process = await asyncio.create_subprocess_exec(
        *command,
        pass_fds=pass_fds,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        reply, stderr = await process.communicate(codec.encode(request))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        error = BadInput if process.returncode == BadInput.exit_status else Unavailable
        raise error(from_bytes(stderr).strip() or "the work could not be planned.")
    return codec.decode(reply, kind)
