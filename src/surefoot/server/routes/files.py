"""The routes for jobs' files: what a run would make, what was made, and which job made it."""

import asyncio
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from surefoot.core.scheduling import constraints
from surefoot.errors import BadInput, TooLarge
from surefoot.home import Home
from surefoot.ledger.addresses import Scope
from surefoot.ledger.drivers.base import Database
from surefoot.ledger.job_queries import Reader
from surefoot.protocol import files
from surefoot.protocol.queries import AddressQuery, FileQuery, JobsQuery, OutlineQuery, SharingQuery
from surefoot.protocol.states import Miss, Role
from surefoot.server.auth.permissions import permissions_of, scope_of
from surefoot.server.batches.admission import Admission
from surefoot.server.batches.submission import decode
from surefoot.server.commit_loop import CommitLoop
from surefoot.server.files import dry_run, old_outputs, queries, submitted_inputs
from surefoot.server.http.bodies import as_json, body_of, query_of, read_body, scratch
from surefoot.server.http.endpoint import Endpoint, Lines, caller_of
from surefoot.server.nodes.connections import NodeConnections
from surefoot.server.routes.objects import pin_sent
from surefoot.server.snapshots import on_snapshot
from surefoot.spec import paths
from surefoot.spec.batch import BatchSpec, Part
from surefoot.spec.files import undeclared_among
from surefoot.spec.limits import MAX_PREVIEWED_JOBS, MAX_SUBMISSION_BYTES
from surefoot.spec.text import quoted
from surefoot.storage.object_store import ObjectStore


class FileApi:
    """The routes for dry runs, inputs, outputs, publishing by clients, and provenance."""

    def __init__(
        self,
        home: Home,
        commits: CommitLoop,
        links: NodeConnections,
        object_store: ObjectStore,
        admission: Admission,
        listens: bool,
    ) -> None:
        self._home = home
        self._commits = commits
        self._links = links
        self._object_store = object_store
        self._admission = admission
        self._listens = listens

    def endpoints(self) -> list[Endpoint]:
        preview = "Say what a submission would do, and undo it."
        return [
            Endpoint(
                "POST /v1/previews",
                self._preview,
                preview,
                list[files.Preview],
                body=Lines((BatchSpec, Part)),
            ),
            Endpoint(
                "GET /v1/sharing",
                self._sharing,
                "Say which nodes see a project.",
                files.Sharing,
                SharingQuery,
            ),
            Endpoint(
                "GET /v1/files/{address}",
                self._outputs,
                "List jobs' outputs.",
                files.OutputsPage,
                JobsQuery,
            ),
            Endpoint(
                "GET /v1/owed/{address}",
                self._owed,
                "List what a client is to publish.",
                files.OutputsPage,
                JobsQuery,
            ),
            Endpoint(
                "POST /v1/published/{address}",
                self._published,
                "Say that a client has published it all.",
                bool,
                AddressQuery,
            ),
            Endpoint(
                "POST /v1/peek/{address}",
                self._peek,
                "Store a live or failed job's outputs.",
                files.JobOutputs,
                AddressQuery,
            ),
            Endpoint(
                "GET /v1/scene/{address}",
                self._scene,
                "Describe a job, for debug.",
                files.DebugContext,
                AddressQuery,
            ),
            Endpoint(
                "GET /v1/outline/{address}",
                self._outline,
                "Describe a batch's steps.",
                files.Outline,
                OutlineQuery,
            ),
            Endpoint(
                "GET /v1/provenance",
                self._provenance,
                "Say what made a file.",
                files.Provenance,
                FileQuery,
            ),
            Endpoint(
                "POST /v1/old-outputs",
                self._old_outputs,
                "Say which of a project's files are outputs that were published earlier.",
                list[files.OldOutput],
                body=files.FilesInProject,
            ),
            Endpoint(
                "GET /v1/inputs/{address}",
                self._inputs,
                "List the user's files that unfinished steps read, as they were submitted.",
                files.InputsPage,
                JobsQuery,
            ),
        ]

    def _scope(self, request: Request) -> Scope:
        return scope_of(request, self._commits.reader)

    async def _preview(self, request: Request) -> Response:
        with scratch(self._home) as file:
            await read_body(request, MAX_SUBMISSION_BYTES, file)
            submission, database = await self._admission.read(request, file), self._commits.database
            jobs = sum(
                n
                for s, n in zip(submission.spec.steps, submission.totals, strict=True)
                if s.has_files
            )
            if caller_of(request).role == Role.USER and jobs > MAX_PREVIEWED_JOBS:
                raise TooLarge(
                    f"a dry run holds the server up, so a user's may have {MAX_PREVIEWED_JOBS:,} "
                    f"jobs with files. This has {jobs:,}. Try it on some of the items."
                )
            found = await self._commits.request(
                lambda live: dry_run.preview(database, submission, live)
            )
        digests = [file.digest for preview in found for file in preview.outputs if file.digest]
        missing = set(await asyncio.to_thread(self._object_store.missing, digests))
        for preview in found:
            for lost in (
                each
                for each in preview.outputs
                if each.digest in missing and each.digest not in preview.dropped
            ):
                preview.action, preview.cache_miss, preview.outputs = "run", Miss.DAMAGED, []
                preview.why = [f"the store's copy of {quoted(lost.path)} is missing or damaged"]
        return as_json(found)

    async def _sharing(self, request: Request) -> Response:
        written = query_of(request, SharingQuery).paths.encode()
        project, destination = decode(written, tuple[str, str], "the paths")
        nodes, is_foreign = (
            constraints.all_shapes(self._commits.state),
            not caller_of(request).is_local,
        )
        remote = [node for node in nodes if not node.traits.is_local]
        sharing = [
            node for node in nodes if node.shares(project, is_foreign) and not node.is_reserved
        ]
        is_alone = not (self._listens or remote or is_foreign)
        return as_json(
            files.Sharing(
                is_foreign,
                has_remote_nodes=not is_alone,
                all_share_project=is_alone or (bool(remote) and set(remote) <= set(sharing)),
                some_share_project=is_alone or bool(sharing),
                some_share_destination=is_alone
                or any(n.shares(destination, is_foreign) for n in nodes),
            )
        )

    async def _outputs(self, request: Request) -> Response:
        cursor = query_of(request, JobsQuery).cursor
        return as_json(queries.outputs(self._commits.reader, self._scope(request), cursor))

    async def _owed(self, request: Request) -> Response:
        cursor = query_of(request, JobsQuery).cursor
        return as_json(queries.to_publish(self._commits.reader, self._scope(request), cursor))

    async def _published(self, request: Request) -> Response:
        batch, commits = self._scope(request).batch, self._commits
        permissions_of(request, commits.reader).must_steer(batch["project"])
        await commits.request(lambda _: commits.database.all("save_collected", id=batch["id"]))
        return as_json(True)

    async def _peek(self, request: Request) -> Response:
        part, reader = self._scope(request).the_job("--live"), self._commits.reader
        job, began = reader.the_job_view(part), self._commits.state.last_id
        declared = (
            reader.specs.step(part.step["id"]).jobs.outputs(part.positions.start)
            if job.attempts
            else []
        )
        made = (
            await self._links.peek(job.attempts[-1].node, job.attempts[-1].id, declared)
            if declared
            else []
        )
        if stray := undeclared_among(made, declared):
            raise BadInput(
                f"the node reported {quoted(stray.path)}, which is not a declared output."
            )
        project, digests = reader.specs.step(part.step["id"]).project, [f.digest for f in made]
        await self._commits.request(
            partial(pin_sent, self._commits.database, project, digests, began)
        )
        return as_json(
            files.JobOutputs(job.id, paths.outermost(each.path for each in declared), made)
        )

    async def _scene(self, request: Request) -> Response:
        part = self._scope(request).the_job("debug")
        return as_json(queries.scene(self._commits.reader, part, caller_of(request).is_local))

    async def _outline(self, request: Request) -> Response:
        with_rows = query_of(request, OutlineQuery).rows.split(",")
        scope = self._scope(request)

        def outline(snapshot: Database) -> Response:
            return as_json(queries.outline(Reader(snapshot), scope, with_rows))

        return await on_snapshot(self._commits, lambda: outline)

    async def _inputs(self, request: Request) -> Response:
        cursor = query_of(request, JobsQuery).cursor
        return as_json(submitted_inputs.page(self._commits.reader, self._scope(request), cursor))

    async def _old_outputs(self, request: Request) -> Response:
        asked, reader = await body_of(request, files.FilesInProject), self._commits.reader
        return as_json(old_outputs.among(reader, asked, permissions_of(request, reader).sees))

    async def _provenance(self, request: Request) -> Response:
        path = decode(query_of(request, FileQuery).path.encode(), str, "the path")
        reader = self._commits.reader
        return as_json(queries.provenance(reader, path, permissions_of(request, reader).sees))
