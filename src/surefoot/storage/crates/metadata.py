"""Describe a batch as a Workflow Run RO-Crate, version 0.5 of the profile.

This builds only the metadata. The caller copies the files, and says where each one went.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from surefoot.protocol.provenance import RecordedJob
from surefoot.protocol.views import Status
from surefoot.spec.files import File
from surefoot.spec.provenance import Record
from surefoot.spec.text import printable, to_bytes
from surefoot.version import VERSION

METADATA_FILE = "ro-crate-metadata.json"
Entity = dict[str, Any]
_RO_CRATE = "https://w3id.org/ro/crate/1.1"
_WORKFLOW_CRATE = "https://w3id.org/workflowhub/workflow-ro-crate/1.0"
_PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": ("Process Run Crate", "0.5"),
    "https://w3id.org/ro/wfrun/workflow/0.5": ("Workflow Run Crate", "0.5"),
    _WORKFLOW_CRATE: ("Workflow RO-Crate", "1.0"),
}
_RUN_TERMS = "https://w3id.org/ro/terms/workflow-run#"
# These are spelled out, so that a reader needs only RO-Crate's own context.
_TERMS = ("ContainerImage", "containerImage", "environment", "sha256")


class Crate:
    """The entities of one batch's crate."""

    def __init__(self, status: Status, license_: str | None, now: float) -> None:
        self._entities: dict[str, Entity] = {}
        self._status = status
        self._made: dict[str, None] = {}
        self._read: dict[str, None] = {}
        conforms_to = _links([_RO_CRATE, _WORKFLOW_CRATE])
        self._add(METADATA_FILE, "CreativeWork", about=_link("./"), conformsTo=conforms_to)
        self._root = self._add(
            "./",
            "Dataset",
            name=f"{status.name}, batch {status.id}",
            description=f"The workflow, inputs and results of a run of {status.name} in Surefoot.",
            datePublished=_time(now),
            license=license_ or "No license was stated.",
            conformsTo=_links(_PROFILES),
        )
        self._root |= {"hasPart": [], "mentions": _links(["#run"])}
        if license_ and license_.startswith(("http://", "https://")):
            self._root["license"] = _link(self._add(license_, "CreativeWork", name=license_)["@id"])
        for address, (name, version) in _PROFILES.items():
            self._add(address, "CreativeWork", name=name, version=version)
        self._add("#surefoot", "ComputerLanguage", name="Surefoot workflow", version=VERSION)
        self._owner = self._add(f"#user/{_escaped(status.owner)}", "Person", name=status.owner)
        self._workflow: Entity = {}
        self._values: list[str] = []

    def add_file(self, file: File, place: str | None) -> str:
        """Describe a file or a directory, and return its id.

        `place` is its path in the crate, or None if the crate does not hold it.
        """
        id_ = (
            _escaped(place)
            if place
            else f"#file/{file.digest[:12] or 'directory'}/{_escaped(file.path)}"
        )
        if id_ not in self._entities:
            is_measured = file.digest and not file.etag  # Such a digest comes from the ETag.
            self._add(
                id_,
                "File" if file.digest else "Dataset",
                name=printable(file.url or file.path),
                description=None if place else "This is not included in the crate.",
                contentSize=str(file.size) if file.digest else None,
                sha256=file.digest if is_measured else None,
            )
            if place:
                self._root["hasPart"].append(_link(id_))
        return id_

    def add_contents(self, directory: str, files: Iterable[str]) -> None:
        self._entities[directory]["hasPart"] = _links(files)

    def set_workflow(self, id_: str, description: str | None) -> None:
        self._workflow = self._entities[id_]
        self._workflow |= {
            "@type": ["File", "SoftwareSourceCode", "ComputationalWorkflow"],
            "name": self._status.name,
            "programmingLanguage": _link("#surefoot"),
            "version": self._workflow["sha256"][:12],
        }
        if description:
            self._workflow["description"] = description
        self._root["mainEntity"] = _link(id_)

    def add_parameter(self, name: str, value: str | None) -> None:
        formal, given = f"#parameter/{_escaped(name)}", f"#value/{_escaped(name)}"
        self._add(
            formal, "FormalParameter", name=name, additionalType="Text", workExample=_link(given)
        )
        self._add_value(given, name, value)["exampleOfWork"] = _link(formal)
        self._workflow.setdefault("input", []).append(_link(formal))
        self._values.append(given)

    def add_job(self, job: RecordedJob, inputs: list[str], outputs: list[str]) -> None:
        record, id_, step = job.record, f"#job/{job.job}", job.job.split("/")[1]
        tool = f"#step/{step}"
        if tool not in self._entities:
            self._add(
                tool,
                "SoftwareApplication",
                name=step,
                softwareVersion=record.version,
                softwareRequirements=_links(map(self._add_package, record.conda)),
            )
        env = [self._add_value(f"{id_}/env/{_escaped(n)}", n, v) for n, v in record.env.items()]
        env += (
            self._add_value(f"{id_}/inherited/{_escaped(name)}", name, value)
            for name, value in record.origin.inherited.items()
            if name not in record.env
        )
        returns = (
            self._add_value(f"{id_}/returns/{_escaped(name)}", name, value)["@id"]
            for name, value in record.returns.items()
        )
        is_reused = record.origin.job != job.job or job.ended_at is None
        self._add(
            id_,
            "CreateAction",
            name=f"Job {job.job}",
            description=printable(f"{record.setup}; " if record.setup else "") + record.command,
            disambiguatingDescription=f"The result was made by {record.origin.in_words()}."
            if is_reused
            else None,
            instrument=_link(tool),
            actionStatus="http://schema.org/CompletedActionStatus",
            startTime=_time(job.started_at),
            endTime=job.ended_at and _time(job.ended_at),
            object=_links(inputs),
            result=_links([*outputs, *returns]),
            environment=_links(each["@id"] for each in env),
            containerImage=self._image_of(record),
        )
        self._root["mentions"].append(_link(id_))
        self._read |= dict.fromkeys(inputs)
        self._made |= dict.fromkeys(outputs)

    def document(self) -> Entity:
        status = self._status
        parts = {p["@id"] for id_ in self._made for p in self._entities[id_].get("hasPart", ())}
        inputs = (id_ for id_ in self._read if id_ not in self._made and id_ not in parts)
        has_failed = status.state != "succeeded"
        self._add(
            "#run",
            "CreateAction",
            name=f"Batch {status.id} of project {status.project}",
            description=f"A run of {status.name}. Each job with outputs has an action of its own.",
            instrument=self._root["mainEntity"],
            agent=_link(self._owner["@id"]),
            startTime=_time(status.submitted_at),
            endTime=status.ended_at and _time(status.ended_at),
            actionStatus=f"http://schema.org/{'Failed' if has_failed else 'Completed'}ActionStatus",
            error=f"The batch ended in the state {status.shown_state}." if has_failed else None,
            object=_links([*self._values, *inputs]),
            result=_links(id_ for id_ in self._made if not id_.startswith("#")),
        )
        context = [f"{_RO_CRATE}/context", {term: _RUN_TERMS + term for term in _TERMS}]
        return {"@context": context, "@graph": list(map(_compacted, self._entities.values()))}

    def _add(self, id_: str, kind: str, **properties: object) -> Entity:
        stated = {name: value for name, value in properties.items() if value not in (None, [])}
        self._entities[id_] = {"@id": id_, "@type": kind, **stated}
        return self._entities[id_]

    def _add_value(self, id_: str, name: str, value: str | None) -> Entity:
        about = "The value is not recorded, because it may be a secret." if value is None else None
        return self._add(id_, "PropertyValue", name=name, value=value, description=about)

    def _add_package(self, package: str) -> str:
        name, version, *_ = (*package.split("="), None)
        id_ = f"#conda/{_escaped(package)}"
        self._add(
            id_, "SoftwareApplication", name=name, softwareVersion=version, identifier=package
        )
        return id_

    def _image_of(self, record: Record) -> Entity | None:
        if not record.image_digest:
            return None
        name = record.image or ""
        id_ = f"#image/{sha256(to_bytes(name + record.image_digest)).hexdigest()[:16]}"
        kind = "SIFImage" if name.endswith(".sif") else "DockerImage"
        self._add(
            id_,
            "ContainerImage",
            name=name,
            additionalType=_link(_RUN_TERMS + kind),
            sha256=record.image_digest.removeprefix("sha256:"),
        )
        return _link(id_)


def _compacted(entity: Entity) -> Entity:
    """Write each list of one value as that value, as the standard recommends."""
    return {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in entity.items()
    }


def _link(id_: str) -> Entity:
    return {"@id": id_}


def _links(ids: Iterable[str]) -> list[Mapping[str, str]]:
    return [_link(id_) for id_ in dict.fromkeys(ids)]


def _escaped(path: str) -> str:
    return quote(to_bytes(path))


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
