"""Let a job ask the agent to save its checkpoint.

The request and the answer are files, because files work in any container.
"""

import os
from contextlib import suppress

from surefoot.node.files.attempt_tracker import CHECKPOINT_PROGRAM
from surefoot.storage.local import files

# The job runs this script to ask for a checkpoint. Once the agent has copied the checkpoint, the
# script waits at most ten seconds for an unreachable server.
_SCRIPT = b"""#!/bin/sh
control=${0%/*}
rm -f "$control/answer" "$control/late"
: >"$control/asked"
waits=0
until [ -s "$control/answer" ]; do
  [ ! -e "$control/late" ] || waits=$((waits + 1))
  if [ $waits -gt 100 ]; then
    echo "surefoot: the server is out of reach; the checkpoint is saved when it is back" >&2
    exit 0
  fi
  sleep 0.1
done
read -r status message <"$control/answer"
[ "$status" = 0 ] || echo "surefoot: $message" >&2
exit "$status"
"""


def install(control: bytes) -> None:
    files.write(control + b"/" + CHECKPOINT_PROGRAM.encode(), [_SCRIPT], 0o700)


def take_request(control: bytes) -> bool:
    try:
        os.rename(control + b"/asked", control + b"/taken")
    except OSError:
        return False
    return True


def take_up(control: bytes) -> None:
    """Restart a request that an earlier agent accepted, if the job is still waiting for it."""
    with suppress(OSError):
        if not os.path.exists(control + b"/late"):
            os.rename(control + b"/taken", control + b"/asked")
        else:
            files.remove(control + b"/taken")


def let_go_on(control: bytes) -> None:
    with suppress(OSError):
        if not os.path.exists(control + b"/asked"):
            files.write(control + b"/late", [], 0o600)


def answer(control: bytes, problem: str | None) -> None:
    with suppress(OSError):
        files.remove(control + b"/taken")
        # If the job has asked again, it would take this for the answer to its new request.
        if not os.path.exists(control + b"/asked"):
            line = f"1 {problem}\n" if problem else "0\n"
            files.write(control + b"/answer", [line.encode(errors="replace")], 0o600)
