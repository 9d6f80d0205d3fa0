"""Turn what the server says about an ended call into its value or its exception."""

import io
import pickle
from collections.abc import Mapping
from concurrent.futures.process import BrokenProcessPool
from hashlib import sha256
from tempfile import TemporaryFile
from typing import Any

from surefoot.client.api import Client, format_why
from surefoot.errors import JobFailed
from surefoot.protocol import codec
from surefoot.protocol.calls import Awaited, AwaitedStep, CallNews
from surefoot.protocol.states import Reason
from surefoot.python_worker.pickling import Unpickler
from surefoot.spec.calls import Piece
from surefoot.storage.local.files import Damaged
from surefoot.transport.transfers import Transfers


class RemoteTraceback(Exception):
    """Carries a job's traceback, as the `__cause__` of the exception that the job raised."""


class WorkerDied(JobFailed, BrokenProcessPool):
    """A call's process was killed. Code that was written for a process pool catches this too."""


def ask_for_news(
    client: Client,
    batch: int,
    steps: Mapping[str, AwaitedStep],
    seconds: float,
    step_count: int | None = None,
) -> CallNews:
    body = codec.encode(Awaited(dict(steps), step_count))
    return client.connection.post(f"/v1/call-news/{batch}", CallNews, [body], wait=seconds)


def value_of(client: Client, address: str, piece: Piece) -> Any:
    if isinstance(piece, bytes):
        return Unpickler(io.BytesIO(piece), None, is_value=True).load()
    with TemporaryFile() as file:
        checksum = sha256()
        try:
            for block in Transfers(client.connection).fetch(piece):
                checksum.update(block)
                file.write(block)
        except Damaged:
            checksum = sha256()
        if checksum.hexdigest() != piece.digest:
            raise JobFailed(
                f"{address} succeeded, but its result is missing or corrupt in the store. "
                f"Next: surefoot redo {address}"
            )
        file.seek(0)
        return Unpickler(file, None, is_value=True).load()


def failure_of(client: Client, address: str, raised: bytes | None) -> BaseException:
    """Return the exception that the function raised, or else one that explains the failure."""
    if not raised:
        why = client.why(address)
        has_died = why.reason in (Reason.SIGNAL, Reason.OUT_OF_MEMORY, Reason.EXIT_CODE)
        return (WorkerDied if has_died else JobFailed)(format_why(why))
    pickled, traceback = pickle.loads(raised)
    text = traceback.decode(errors="replace").rstrip()
    try:
        error = Unpickler(io.BytesIO(pickled), None, is_value=True).load()
    except Exception:
        error = JobFailed(
            f"{address} raised an exception that cannot be sent back to this process: "
            f"{text.splitlines()[-1][:500]}"
        )
    assert isinstance(error, BaseException)
    error.__cause__ = RemoteTraceback(f"in {address}:\n{text}")
    return error
