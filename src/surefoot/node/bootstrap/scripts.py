"""Run one of a pool's scripts, and say how it ended."""

import asyncio
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import NamedTuple

from surefoot.spec.text import to_bytes
from surefoot.spec.units import format_seconds
from surefoot.storage.local.scripts import log_tail, strict_shell

_POLL_SECONDS = 0.02
# The guard process leads a script's process group. It kills the group when its stdin closes, which
# also happens if the agent dies.
_GUARD = ["sh", "-c", "read -r _; kill -KILL 0"]


class ScriptResult(NamedTuple):
    """The result of a start-up step or a health check, with the end of its output."""

    succeeded: bool
    verdict: str
    exit_code: int | None = None
    output: bytes = b""


async def run_script(
    script: str, seconds: float, variables: Mapping[str, str], keep_until: ExitStack | None = None
) -> ScriptResult:
    """Run a shell script with a timeout of `seconds`, and return the result.

    Processes that the script leaves running are killed at once. If the script succeeds and
    `keep_until` is given, they keep running until `keep_until` is closed.
    """
    began = time.monotonic()
    with ExitStack() as files, ExitStack() as group:
        try:
            output = files.enter_context(TemporaryFile())
            guard = group.enter_context(
                subprocess.Popen(_GUARD, stdin=subprocess.PIPE, cwd="/", process_group=0)
            )
            process = subprocess.Popen(
                [*strict_shell(), "-c", to_bytes(script)],
                env={to_bytes(name): to_bytes(value) for name, value in variables.items()},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=guard.pid,
            )
        except OSError as error:
            return ScriptResult(False, f"could not be started: {error.strerror}")
        while (code := process.poll()) is None and time.monotonic() - began < seconds:
            await asyncio.sleep(_POLL_SECONDS)
        if code == 0 and keep_until:
            keep_until.enter_context(group.pop_all())
        if code is None:
            verdict = f"timed out after {format_seconds(seconds)}"
        elif code:
            verdict = f"exited with code {code}" if code > 0 else f"was killed by signal {-code}"
        else:
            verdict = f"succeeded in {format_seconds(time.monotonic() - began)}"
        return ScriptResult(
            code == 0, verdict, None if code is None or code < 0 else code, log_tail(output)
        )
