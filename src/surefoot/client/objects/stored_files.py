"""Read one output of a job from the store, whether or not it was published."""

import hashlib
import os
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from surefoot.client.api import Client
from surefoot.client.files import FileClient
from surefoot.client.publication_ids import publication_id
from surefoot.errors import BadInput, JobFailed, SurefootError
from surefoot.home import current_umask
from surefoot.protocol.link import Publication
from surefoot.spec.files import File as Listed
from surefoot.spec.files import is_valid_file
from surefoot.spec.produced_files import ProducedFiles
from surefoot.spec.text import from_system, quoted
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.files import Damaged
from surefoot.transport.transfers import Transfers


class Stored(NamedTuple):
    """An output of a submitted job. Each use looks up the result that the job has at that time."""

    client: Client
    job: str
    name: str
    choose: Callable[[Sequence[str]], str | None]
    """Picks this output from the paths of all the job's outputs."""

    def read(self) -> bytes:
        file, *_ = self._listing()
        if not file.digest:
            raise BadInput(f"{self._subject} is a directory. Use download(path) to get it.")
        try:
            data = b"".join(Transfers(self.client.connection).fetch(file))
        except Damaged:
            raise self._lost("is missing from the store") from None
        if hashlib.sha256(data).hexdigest() != file.digest:
            raise self._lost("is damaged in the store: it does not match its checksum")
        return data

    def download(self, path: str) -> None:
        """Write the output at an absolute path. What is in the way is moved aside, and kept."""
        from surefoot.storage.local.publish import publish

        listing = self._listing()
        root, name = os.path.split(from_system(path))
        old = listing[0].path.rstrip("/")
        files = [replace(file, path=name + file.path[len(old) :], side_of=None) for file in listing]
        if not all(map(is_valid_file, files)):
            raise BadInput(f"{self._subject} cannot be written at {quoted(path, 300)}.")
        home, root, outputs = self.client.home, os.path.join(root, ""), [files[0].path]
        batch = int(self.job.partition("/")[0])
        with publication_id(home, root, outputs) as id_:
            order = Publication(id_, root, outputs, files, [], batch, umask=current_umask())
            outcomes = publish([order], FileClient(self.client), Digests(home.digests), True)
        for outcome in outcomes:
            if outcome.damaged:
                raise self._lost("is missing from the store, or damaged")
            if outcome.error:
                raise SurefootError(f"{outcome.error}.")

    @property
    def _subject(self) -> str:
        return f"the output {quoted(self.name)} of {self.job}"

    def _lost(self, how: str) -> SurefootError:
        return SurefootError(f"{self._subject} {how}. Next: surefoot redo {self.job}")

    def _listing(self) -> list[Listed]:
        jobs = list(islice(self.client.jobs(self.job), 2))
        if len(jobs) != 1:
            example = f", such as {jobs[0].id.partition('/')[2]}" if jobs else ""
            raise BadInput(f"{self.job} is not a single job. Name one job{example}.")
        result = next(FileClient(self.client).outputs(jobs[0].id), None)
        if result is None and jobs[0].state != "succeeded":
            if jobs[0].state in ("waiting", "ready", "running"):
                raise BadInput(
                    f"{self._subject} does not exist yet, because the job has not ended. Call "
                    "wait() on the batch's handle first."
                )
            raise JobFailed(f"{self._subject} was not made: {self.client.why(jobs[0].id).message}")
        path = self.choose(result.outputs) if result else None
        if result and path and (files := ProducedFiles(result.files).at(path)):
            return files
        names = [os.path.basename(each.rstrip("/")) for each in (result.outputs if result else ())]
        others = f"It has {', '.join(map(quoted, names[:10]))}." if names else "It has none."
        raise BadInput(f"{self.job} has no output {quoted(self.name)}. {others}")
