"""Choose the records in a destination that a submission offers to the server.

A record is offered only after its files have been checked against their checksums. The server then
decides whether the record matches a job.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from surefoot.client.api import Client
from surefoot.client.planning.steps import PlannedStep, rough_shape
from surefoot.protocol import codec, provenance
from surefoot.spec import paths
from surefoot.spec.batch import BatchSpec, Offers
from surefoot.spec.files import DIRECTORY_MODE_BITS, File
from surefoot.spec.limits import MAX_MADE_SHEET_BYTES
from surefoot.spec.provenance import Offer, Record, is_plain_output
from surefoot.spec.text import to_bytes
from surefoot.storage.local.digests import Digests
from surefoot.storage.local.provenance import RecordFile, current, with_makers

_OFFERS_PER_PART = 128


class Offering:
    """The offers of one submission, and the files that the store must have for them."""

    def __init__(
        self, client: Client, spec: BatchSpec, steps: Sequence[PlannedStep], digests: Digests
    ) -> None:
        self.uploads: dict[str, bytes] = {}
        """The path of each offered file, by digest."""
        self.tables: dict[str, bytes] = {}
        """The uploads that may be sheets or lists, from which a later step takes its items."""
        self._client = client
        self._spec = spec
        self._digests = digests
        self._root = spec.context.destination
        self._by_step: defaultdict[int, list[Offer]] = defaultdict(list)
        records = RecordFile(self._root)
        if not records.exists():
            return
        cached = [(at, planned) for at, planned in enumerate(steps) if planned.spec.cache]
        self._declared = {out.path: at for at, planned in cached for _, out in planned.declared}
        self._shapes = [
            (at, shape) for at, planned in cached if planned.spec.late for shape in planned.shapes()
        ]
        read = {name for planned in steps for name in (*planned.producers(), *planned.may_need)}
        self._temporary_steps = {
            at
            for at, planned in cached
            if planned.name in read and all(entry.temp for entry in planned.spec.outputs)
        }
        self._table_patterns = [
            rough_shape(each.spec.late.pattern, each.spec)
            for each in steps
            if each.spec.late and each.spec.late.table
        ]
        self._user_files = {f.path: f.digest for each in steps for f in each.user_files()}
        self._choose(current(filter(self._steps_of, records.read())))

    def parts(self) -> Iterator[Offers]:
        for step, offers in self._by_step.items():
            for start in range(0, len(offers), _OFFERS_PER_PART):
                yield Offers(step, offers[start : start + _OFFERS_PER_PART])

    def _steps_of(self, record: Record) -> list[int]:
        """List the steps that may have the record's job."""
        if not record.outputs:
            return []
        if (step := self._declared.get(record.outputs[0])) is not None:
            return [step]
        wanted = paths.escaped(record.outputs[0])
        return sorted({step for step, shape in self._shapes if shape.may_make(wanted)})

    def _choose(self, records: list[Record]) -> None:
        records = [record for record in records if self._may_match(record)]
        if not records:
            return
        cache = self._ask_server([record.cache_key for record in records])
        cached = set(cache.keys)
        inherited = self._spec.context.environment.items()
        wanted, known = [], []
        for record in records:
            if record.cache_key in cached and record.origin.inherited.items() <= inherited:
                known.append(record)
            elif not record.origin.is_of_other_project(cache.server, cache.project):
                wanted.append(record)
        checked: list[tuple[Record, Offer]] = []
        while wanted:
            new = [(record, offer) for record in wanted if (offer := self._checked(record))]
            checked += new
            # The cache cannot serve a job that reads an absent file, so it needs its record too.
            absent = {file.path for _, offer in new for file in offer.absent}
            wanted = [record for record in known if not absent.isdisjoint(record.inputs)]
            known = [record for record in known if absent.isdisjoint(record.inputs)]
        for record, offer in _supported(checked, self._is_only_temporary):
            self._add(record, offer)

    def _is_only_temporary(self, record: Record) -> bool:
        return self._temporary_steps.issuperset(self._steps_of(record))

    def _add(self, record: Record, offer: Offer) -> None:
        for step in self._steps_of(record):
            self._by_step[step].append(offer)
        for file in (file for file in offer.files if file.digest):
            self.uploads[file.digest] = to_bytes(self._root + file.path)
            is_table = any(paths.matches(pattern, file.path) for pattern in self._table_patterns)
            if is_table and file.size <= MAX_MADE_SHEET_BYTES:
                self.tables[file.digest] = self.uploads[file.digest]

    def _may_match(self, record: Record) -> bool:
        """Rule out the records that cannot match, before their files are hashed and uploaded."""
        context, origin = self._spec.context, record.origin
        inherited = {name: context.environment.get(name, "") for name in origin.inherited}
        for path, digest in record.inputs.items():
            if self._user_files.get(path) not in (None, "", digest):
                return False
        return bool(record.portable_key) and origin.has_tools_of(inherited, context.installed)

    def _ask_server(self, keys: list[str]) -> provenance.CachedKeys:
        answers = []
        for start in range(0, len(keys), provenance.KEYS_PER_REQUEST):
            some = keys[start : start + provenance.KEYS_PER_REQUEST]
            body = [codec.encode(provenance.RecordedKeys(self._spec.project, some))]
            answers.append(
                self._client.connection.post("/v1/cached-keys", provenance.CachedKeys, body)
            )
        return replace(answers[0], keys=[key for answer in answers for key in answer.keys])

    def _checked(self, record: Record) -> Offer | None:
        """Check a record's files. Return None if any published file has other contents."""
        assert record.portable_key
        offer = Offer(record.portable_key, record.origin, [], [], record.returns)
        for file in record.files:
            if not is_plain_output(file) or not _is_among(file, record.outputs):
                return None
            if found := self._on_disk(file):
                offer.files.append(found)
            elif _is_among(file, record.unpublished):
                offer.absent.append(file)
            elif os.path.lexists(to_bytes(self._root + file.path.rstrip("/"))):
                return None
            else:
                offer.absent.append(file)
        return offer if offer.is_valid() else None

    def _on_disk(self, file: File) -> File | None:
        """Return the file with the mode and date that it has now, if it has the right contents."""
        path = to_bytes(self._root + file.path)
        with suppress(OSError):
            if not file.digest:
                mode = os.stat(path).st_mode
                return (
                    replace(file, mode=mode & DIRECTORY_MODE_BITS) if stat.S_ISDIR(mode) else None
                )
            found = self._digests.of(path)
            if found.digest == file.digest:
                # The executable bit is in later jobs' keys, and a copy may have lost or gained it.
                is_same_kind = not (found.mode ^ file.mode) & 0o100
                mode = found.mode if is_same_kind else found.mode & 0o666 | file.mode & 0o111
                return replace(file, size=found.size, mode=mode, modified_ns=found.modified_ns)
        return None


def _is_among(file: File, outputs: Sequence[str]) -> bool:
    return any(paths.is_within(file.path, output) for output in outputs)


def _supported(
    checked: list[tuple[Record, Offer]], is_only_temporary: Callable[[Record], bool]
) -> Iterator[tuple[Record, Offer]]:
    """Keep the records with absent files only where files that were checked follow from them.

    A job with only temporary outputs needs no such files. Running it would leave nothing, and it is
    run anyway if a job that has to run reads its output.
    """
    records = [record for record, _ in checked]
    with_files = (
        at
        for at, (record, offer) in enumerate(checked)
        if not offer.absent or any(file.digest for file in offer.files) or is_only_temporary(record)
    )
    supported = sorted(with_makers(records, with_files))
    read = {path.rstrip("/") for at in supported for path in records[at].inputs}
    # A directory also counts as read if only some of its files are.
    directories = {out[:-1] for record in records for out in record.outputs if out.endswith("/")}
    read |= directories.intersection(parent for path in read for parent in paths.parents(path))
    for record, offer in (checked[at] for at in supported):
        lacking = (file for file in offer.absent if not _is_among(file, record.unpublished))
        places = ((file.path.rstrip("/"), *paths.parents(file.path)) for file in lacking)
        if not any(map(read.isdisjoint, places)):
            yield record, offer
