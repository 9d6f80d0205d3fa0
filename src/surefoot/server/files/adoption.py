"""Let jobs take the results that their submitter offered from provenance records.

The server cannot know that a job really made an offered result. Such a result therefore never gets
a cache entry, and only the step that it was offered for can take it.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from surefoot.core.files import cache_key, records
from surefoot.core.files.cache import Hit
from surefoot.core.files.cache_key import CacheKeyParts
from surefoot.ledger.spec_cache import StoredStep
from surefoot.ledger.tables.base import encode_returns
from surefoot.ledger.tables.objects import Holder, TombstoneRow
from surefoot.ledger.tables.provenance import WholeResultRow
from surefoot.protocol import codec
from surefoot.server.files.cache_lookup import CacheOutcome
from surefoot.server.files.records import server_id
from surefoot.server.files.resolved_job import ResolvedJob
from surefoot.server.transaction import Transaction
from surefoot.spec.provenance import Offer, as_recorded, is_stand_in, stand_in


def take_offers(
    tx: Transaction,
    stored: StoredStep,
    jobs: Mapping[int, ResolvedJob],
    outcomes: dict[int, CacheOutcome],
) -> None:
    """Turn each miss in `outcomes` into a hit, if an offer matches the job."""
    ledger = tx.ledger
    missed = [
        position
        for position, outcome in outcomes.items()
        if records.may_take_offer(outcome.found) and not outcome.query.unmade
    ]
    if not missed or not ledger.provenance.has_offers(stored.id):
        return
    parts = {at: _as_recorded(outcomes[at].query.parts, jobs[at]) for at in missed}
    keys = {position: records.portable_key(each) for position, each in parts.items()}
    offers, server = ledger.provenance.offers(stored.id, keys.values()), server_id(ledger)
    for position, key in keys.items():
        job, offer = jobs[position], offers.get(key)
        if (
            offer
            and not offer.origin.is_of_other_project(server, stored.project)
            and offer.origin.has_tools_of(parts[position].inherited, stored.context.installed)
            and records.has_outputs(offer, job.outputs)
        ):
            result = _adopt(tx, position, job, parts[position], offer)
            outcomes[position] = outcomes[position]._replace(found=Hit(result), origin=offer.origin)


def _as_recorded(parts: CacheKeyParts, job: ResolvedJob) -> CacheKeyParts:
    """Put the recorded digests of absent inputs in a key, in place of their stand-ins."""
    inputs = dict(parts.inputs)
    for files in job.inputs.files:
        if (path := files[0].path) in inputs and any(is_stand_in(file.digest) for file in files):
            recorded = cache_key.content_of([as_recorded(file) for file in files])
            inputs[path] = inputs[path].replace(cache_key.content_of(files), recorded)
    return replace(parts, inputs=inputs)


def _adopt(
    tx: Transaction, position: int, job: ResolvedJob, parts: CacheKeyParts, offer: Offer
) -> int:
    ledger, stored, result = tx.ledger, job.stored, tx.state.next_id()
    absent = [stand_in(file) for file in offer.absent]
    # In this order a directory comes before its contents, as publishing requires.
    files = sorted([*offer.files, *absent], key=lambda file: file.path)
    row = WholeResultRow(
        id=result,
        project=stored.project,
        batch=stored.batch,
        step=stored.id,
        position=position,
        job="",
        key=parts.key(),
        files=codec.encode(files),
        command=job.shown(),
        recipe=parts.encoded(),
        returns=encode_returns(offer.returns),
        origin=codec.encode(offer.origin),
    )
    ledger.provenance.insert_results([row])
    holder = Holder("result", result, stored.project)
    ledger.objects.add_references(holder, (file.digest for file in files))
    # An absent file is treated like an intermediate that `gc` has removed. It is made again only if
    # a job has to read it.
    digests = {file.digest for file in absent if file.digest}
    ledger.objects.save_tombstones([TombstoneRow(each, True, result) for each in sorted(digests)])
    return result
